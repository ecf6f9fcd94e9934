// A model written in acc's own IR, as `--emit import` prints it.

#include "Formats.h"

#include "acc/IR/Evaluate.h"
#include "acc/IR/Module.h"
#include "acc/IR/Precision.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include "mlir/Parser/Parser.h"
#include "llvm/Support/xxhash.h"

#include <numbers>
#include <random>

namespace acc {

namespace {

bool isSupportedType(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  Type element = tensor ? tensor.getElementType() : type;
  return tensor && tensor.hasStaticShape() &&
         (isa<Float64Type, Float32Type, Float16Type, BFloat16Type>(element) ||
          element.isSignlessInteger(1) || element.isSignlessInteger(32) ||
          element.isSignlessInteger(64));
}

/// Only the ops of a forward pass, on one device.
bool belongsInModel(Operation *op) {
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return isa<DenseElementsAttr>(constant.getValue());
  if (isa<GradientOp, ShardOp, AttentionGradientOp, GroupedMatmulOp>(op) || isCollective(op))
    return false;
  if (auto scan = dyn_cast<ScanOp>(op))
    return llvm::all_of(scan.getBody()->without_terminator(), [](Operation &inner) {
      return belongsInModel(&inner) && !isa<ReadOp, DropoutOp, ExtentOp, BoundOp>(inner);
    });
  return isa<Factorable, ReadOp, WriteOp, ExtentOp, BoundOp, func::ReturnOp>(op) ||
         isElementwise(op);
}

LogicalResult verifyModel(ModuleOp module) {
  auto functions = module.getOps<func::FuncOp>();
  if (!llvm::hasSingleElement(functions))
    return module.emitError() << "a model has exactly one function";
  for (Operation &op : *module.getBody())
    if (auto state = dyn_cast<StateOp>(op);
        state ? state.getSplits().has_value() : !isa<func::FuncOp>(op))
      return op.emitError() << "a model holds only unsharded state and its function";
  func::FuncOp function = *functions.begin();
  if (!function.getBody().hasOneBlock() || function.getNumArguments() == 0 ||
      function.getNumResults() == 0)
    return function.emitError() << "the function needs one block, an input and a result";
  for (BlockArgument input : function.getArguments())
    if (!isSupportedType(input.getType()) || rankOf(input) == 0 || inputName(input).empty() ||
        shapeOf(input)[0] != shapeOf(function.getArgument(0))[0] || countOf(input) == 0)
      return function.emitError()
             << "each input needs a step.name, a static shape, and the batch as "
                "its first dimension";
  for (Operation &op : function.front())
    if (!llvm::all_of(op.getResultTypes(), isSupportedType) || !belongsInModel(&op))
      return op.emitError() << op.getName() << " cannot stand in a model with these types; "
                            << "compile the IR of `--emit import`, not of a later phase";
  return success();
}

/// Box and Muller's method, since std::normal_distribution differs between libraries.
std::vector<float> drawNormal(StateOp state, double deviation) {
  std::mt19937_64 bits(llvm::xxh3_64bits(state.getSymName()));
  auto uniform = [&] { return static_cast<double>((bits() >> 11U) + 1) * 0x1p-53; };
  std::vector<float> values(cast<ShapedType>(state.getType()).getNumElements());
  for (float &value : values) {
    double radius = std::sqrt(-2 * std::log(uniform()));
    value = static_cast<float>(deviation * radius * std::cos(2 * std::numbers::pi * uniform()));
  }
  return values;
}

/// BatchNorm averages a sum into a buffer, and divides a micro-batch's part of that sum for itself.
/// This gives it the buffer in the place of that quotient.
void useRunningStatistic(WriteOp write) {
  SetVector<Value> terms(llvm::from_range, ArrayRef(write.getValue()));
  for (size_t next = 0; next < terms.size(); ++next) {
    Operation *op = terms[next].getDefiningOp();
    if (op && isElementwise(op))
      terms.insert_range(op->getOperands());
    if (!isa_and_nonnull<ReduceOp>(op))
      continue;
    for (Operation *local :
         llvm::make_filter_range(op->getUsers(), llvm::IsaPred<PerMicroBatchOp>)) {
      for (Operation *mean :
           llvm::make_filter_range(local->getUsers(), llvm::IsaPred<arith::DivFOp>)) {
        Builder b(mean);
        mean->replaceAllUsesWith(
            ReadOp::create(b, write.getValue().getType(), write.getStateAttr()));
      }
    }
  }
}

/// The text has one mode only, so this undoes what can be undone of training's.
void switchToEvaluation(func::FuncOp function) {
  llvm::for_each(function.getOps<WriteOp>(), useRunningStatistic);
  function.walk([](Operation *op) {
    if (auto variation = dyn_cast<VariationOp>(op)) {
      variation.replaceAllUsesWith(Value(Builder(op).fullLike(variation, 0)));
    } else if (auto attention = dyn_cast<AttentionOp>(op)) {
      attention.setDropout(APFloat(0.0F));
      attention.getDropoutKeysMutable().clear();
    } else if (isa<DropoutOp, WriteOp>(op)) {
      op->replaceAllUsesWith(op->getOperands().take_front(op->getNumResults()));
      op->erase();
    }
  });
  eraseDeadOps(function);
}

class MlirSource final : public Source {
public:
  MlirSource(std::string_view text, OwningOpRef<ModuleOp> module)
      : text(text), module(std::move(module)) {}

  std::string whyNoBatch() const override { return ""; }
  std::optional<int64_t> fixedBatch() const override {
    return shapeOf(mainFunction(*module).getArgument(0))[0];
  }
  std::vector<std::string> symbolicDims() const override { return {}; }

  OwningOpRef<ModuleOp> import(const Specialisation &wanted) const override {
    ModuleOp copy = module.get().clone();
    // The sizes are static here, whatever they were in the file that this IR came from.
    func::FuncOp function = mainFunction(copy);
    for (unsigned input : llvm::seq(function.getNumArguments()))
      function.removeArgAttr(input, attr::dims);
    // Likewise each weight is stored in its state's type.
    for (StateOp state : copy.getOps<StateOp>())
      state->removeAttr(attr::stored);
    if (!wanted.training)
      switchToEvaluation(function);
    return copy;
  }

  std::string graphBytes() const override { return std::string(mlirTag) + text; }
  bool hasWeight(StateOp state) const override { return state.getInit().has_value(); }

  void readWeight(StateOp state, Sink sink) const override {
    if (auto elements = dyn_cast<DenseElementsAttr>(state.getInitAttr()))
      return sink(rawBytesOf(elements));
    std::vector<float> values =
        drawNormal(state, cast<NormalAttr>(state.getInitAttr()).getDeviation().getValueAsDouble());
    sink({reinterpret_cast<const char *>(values.data()), values.size() * sizeof(float)});
  }

private:
  std::string text;
  OwningOpRef<ModuleOp> module;
};

} // namespace

std::unique_ptr<Source> readMlir(std::string_view text, const std::filesystem::path &path,
                                 MLIRContext &context) {
  // The parser needs a terminating NUL, which a mapped file lacks.
  std::string terminated(text);
  auto module = parseSourceString<ModuleOp>(terminated, &context, path.string());
  if (!module || failed(verifyModel(*module)))
    throw InputError(acc::text(path.string(), " is not a model in acc's IR"));
  return std::make_unique<MlirSource>(text, std::move(module));
}

} // namespace acc
