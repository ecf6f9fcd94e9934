#include "Rules.h"

#include "acc/IR/Module.h"

namespace acc {

namespace {

LogicalResult verifyAccess(Operation *op, FlatSymbolRefAttr name, Value value,
                           SymbolTableCollection &symbols) {
  auto state = symbols.lookupNearestSymbolFrom<StateOp>(op, name);
  if (!state)
    return op->emitOpError() << "names no state: " << name;
  // Axes are partitioned one at a time, so any leading part of the splits may have been applied.
  auto type = cast<RankedTensorType>(state.getType());
  for (SplitAttr split : splitsIn(state.getSplitsAttr()))
    if (type != value.getType())
      type = type.clone(withSize(type.getShape(), split.getDim(), split.getTile()));
  if (type != value.getType())
    return op->emitOpError() << "has type " << value.getType() << ", but " << name << " is "
                             << state.getType();
  return success();
}

} // namespace

LogicalResult StateOp::verify() {
  auto type = cast<RankedTensorType>(getType());
  for (SplitAttr split : splitsIn(getSplitsAttr()))
    if (failed(verifyDims(*this, split.getDim(), type.getRank())))
      return failure();
  if (getKind() == StateKind::Parameter && !isa<Float32Type, Float64Type>(type.getElementType()))
    return emitOpError() << "needs f32 or f64 to be a trainable parameter";
  if (isa_and_nonnull<NormalAttr>(getInitAttr()) && !type.getElementType().isF32())
    return emitOpError() << "needs f32 to start from a normal distribution";
  if (isa_and_nonnull<ElementsAttr>(getInitAttr())) {
    auto elements = dyn_cast<DenseElementsAttr>(getInitAttr());
    if (!elements || elements.getType() != type)
      return emitOpError() << "needs dense initial values of its own type";
  }
  return success();
}

LogicalResult ReadOp::verifySymbolUses(SymbolTableCollection &symbolTable) {
  return verifyAccess(*this, getStateAttr(), getResult(), symbolTable);
}

LogicalResult WriteOp::verifySymbolUses(SymbolTableCollection &symbolTable) {
  return verifyAccess(*this, getStateAttr(), getValue(), symbolTable);
}

FactorRule GradientOp::factors() { return FactorRule::aligned(*this); }

Value VariableOp::gradient(Builder &b, unsigned operand, Expr g) { return g; }

Value FullPrecisionOp::gradient(Builder &b, unsigned operand, Expr g) { return g; }

LogicalResult BackwardOp::verify() {
  if (getOutputs().empty() || !llvm::equal(getOutputs().getTypes(), getSeeds().getTypes()))
    return emitOpError() << "needs a seed of each output's type";
  if (llvm::equal(getVariables().getTypes(), getGradients().getTypes()))
    return success();
  return emitOpError() << "needs a gradient of each variable's type";
}

Value StopGradientOp::gradient(Builder &b, unsigned operand, Expr g) { return {}; }

FactorRule PerMicroBatchOp::factors() { return FactorRule::aligned(*this); }

Value PerMicroBatchOp::gradient(Builder &b, unsigned operand, Expr g) {
  return b.make<PerMicroBatchOp>(g);
}

LogicalResult ExtentOp::verify() { return verifyDims(*this, getDim(), rankOf(getInput())); }

LogicalResult BoundOp::verify() { return verifyDims(*this, getDim(), rankOf(getInput())); }

LogicalResult MaskOp::verify() { return verifyDims(*this, getDim(), rankOf(getInput())); }

FactorRule MaskOp::factors() { return FactorRule::aligned(*this, getDim()); }

Value MaskOp::gradient(Builder &b, unsigned operand, Expr g) {
  return b.mask(g, static_cast<int64_t>(getDim()), getExtent(), 0);
}

OpFoldResult MaskOp::fold(FoldAdaptor adaptor) {
  auto inner = getInput().getDefiningOp<MaskOp>();
  bool repeats = inner && inner.getDim() == getDim() && inner.getExtent() == getExtent() &&
                 (!getFill() || inner.getFillAttr() == getFillAttr());
  return repeats ? getInput() : OpFoldResult();
}

} // namespace acc
