#include "Rules.h"

#include "mlir/IR/DialectImplementation.h"

#include "acc/IR/StepDialect.cpp.inc"
#include "acc/IR/StepEnums.cpp.inc"
#include "acc/IR/StepInterfaces.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "acc/IR/StepAttributes.cpp.inc"
#define GET_OP_CLASSES
#include "acc/IR/StepOps.cpp.inc"

namespace acc {

void StepDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "acc/IR/StepAttributes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "acc/IR/StepOps.cpp.inc"
      >();
  attachElementwiseGradients(*getContext());
}

Operation *StepDialect::materializeConstant(OpBuilder &builder, Attribute value, Type type,
                                            Location loc) {
  return arith::ConstantOp::materialize(builder, value, type, loc);
}

void registerDialects(DialectRegistry &registry) {
  registry.insert<StepDialect, arith::ArithDialect, math::MathDialect, func::FuncDialect>();
}

std::optional<double> splatOf(Value value) {
  SplatElementsAttr splat;
  if (!matchPattern(value, m_Constant(&splat)))
    return std::nullopt;
  if (isFloat(value))
    return splat.getSplatValue<APFloat>().convertToDouble();
  APInt bits = splat.getSplatValue<APInt>();
  return bits.roundToDouble(/*isSigned=*/bits.getBitWidth() > 1);
}

bool isUniformAlong(Value value, int64_t dim) {
  if (auto broadcast = value.getDefiningOp<BroadcastOp>())
    return !llvm::is_contained(broadcast.getDims(), dim);
  if (auto iota = value.getDefiningOp<IotaOp>())
    return static_cast<int64_t>(iota.getDim()) != dim;
  return splatOf(value).has_value();
}

bool isFree(Value value) {
  return isa_and_nonnull<BroadcastOp, IotaOp>(value.getDefiningOp()) || splatOf(value);
}

std::string sourceName(Location location) {
  if (auto named = location->findInstanceOf<NameLoc>())
    return named.getName().str();
  if (auto line = location->findInstanceOf<FileLineColLoc>())
    return (line.getFilename().getValue() + ":" + Twine(line.getLine())).str();
  return "";
}

LogicalResult verifyShape(Operation *op, Value value, ArrayRef<int64_t> expected, StringRef what) {
  if (shapeOf(value) == expected)
    return success();
  return op->emitOpError() << "needs " << what << " of shape [" << expected << "], not ["
                           << shapeOf(value) << "]";
}

LogicalResult verifyDims(Operation *op, ArrayRef<int64_t> dims, int64_t rank) {
  llvm::SmallDenseSet<int64_t> seen;
  for (int64_t dim : dims)
    if (dim < 0 || dim >= rank || !seen.insert(dim).second)
      return op->emitOpError() << "needs distinct dimensions below " << rank << ", not [" << dims
                               << "]";
  return success();
}

} // namespace acc
