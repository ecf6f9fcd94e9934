#include "Companions.h"
#include "Sharding.h"

#include "acc/IR/Script.h"

namespace acc {

#define GEN_PASS_DEF_UNPACKWEIGHTS
#include "acc/Passes/Passes.h.inc"

namespace {

constexpr int64_t mostParts = 8;

/// The one dimension of which the op takes one of several equal parts.
std::optional<int64_t> partedDim(Operation *op) {
  auto slice = dyn_cast<SliceOp>(op);
  if (!slice || llvm::count(slice.getSteps(), 1) != rankOf(slice) || countOf(slice) == 0)
    return std::nullopt;
  Dims cut = llvm::filter_to_vector(dimRange(0, rankOf(slice)), [&](int64_t dim) {
    return shapeOf(slice)[dim] != shapeOf(slice.getInput())[dim];
  });
  if (cut.size() != 1)
    return std::nullopt;
  int64_t size = shapeOf(slice)[cut[0]];
  int64_t whole = shapeOf(slice.getInput())[cut[0]];
  bool isEqualPart = size > 1 && whole % size == 0 && slice.getStarts()[cut[0]] % size == 0 &&
                     whole <= mostParts * size;
  return isEqualPart ? std::optional(cut[0]) : std::nullopt;
}

/// Moves the cuts of one value back to the weights that its dimension comes from.
class Unpacker {
public:
  Unpacker(SymbolTable &symbols, bool mayView, int64_t parts)
      : symbols(symbols), mayView(mayView), parts(parts) {}

  /// Whether the dimension comes from weights alone, through values that nothing else needs.
  bool trace(Value value, int64_t dim) {
    Operation *op = value.getDefiningOp();
    if (StateOp state = weightBehind(value)) {
      weights.emplace_back(state, dim);
      if (state->hasAttr(attr::savedShape))
        return cast<ShapedType>(state.getType()).getShape() ==
               ArrayRef(unpacked(shapeOf(value), dim));
      return mayView && !isFixed(state);
    }
    std::optional<FactorRule> rule = op && op->getNumResults() == 1 ? factorsOf(op) : std::nullopt;
    int64_t factor = rule ? rule->results[0][dim] : FactorRule::none;
    // Indices and random numbers depend on the position.
    if (factor == FactorRule::none || isa<IotaOp, DropoutOp>(op) ||
        rule->factors[factor].size != shapeOf(value)[dim])
      return splatOf(value).has_value();
    for (auto [operand, dims] : llvm::zip(op->getOperands(), rule->operands))
      if (std::optional<int64_t> inner = dimOfFactor(dims, factor);
          inner && (shapeOf(operand)[*inner] != shapeOf(value)[dim] ||
                    !(operand.hasOneUse() || isFree(operand) || weightBehind(operand)) ||
                    !trace(operand, *inner)))
        return false;
    return true;
  }

  /// Returns false if the trace met no weight.
  bool viewWeights() {
    for (auto [state, dim] : weights)
      if (!state->hasAttr(attr::savedShape))
        viewState(state, unpacked(savedShapeOf(state), dim));
    return !weights.empty();
  }

  Value part(Builder &b, Value value, int64_t dim, int64_t index) {
    int64_t size = shapeOf(value)[dim] / parts;
    Shape shape = withSize(shapeOf(value), dim, size);
    if (weightBehind(value))
      return b.reshape(b.sliceDim(b.reshape(value, unpacked(shapeOf(value), dim)), dim, index, 1),
                       shape);
    if (splatOf(value))
      return b.sliceDim(value, dim, 0, size);
    Operation *op = value.getDefiningOp();
    FactorRule rule = *factorsOf(op);
    SmallVector<Value> operands;
    for (auto [operand, dims] : llvm::zip(op->getOperands(), rule.operands)) {
      std::optional<int64_t> inner = dimOfFactor(dims, rule.results[0][dim]);
      operands.push_back(inner ? part(b, operand, *inner, index) : operand);
    }
    b.setLoc(op->getLoc());
    return b.remake(op, operands, cast<ShapedType>(value.getType()).clone(shape))->getResult(0);
  }

private:
  /// The weight that `value` is, in the model's own shape.
  StateOp weightBehind(Value value) const {
    if (isa_and_nonnull<VariableOp, StopGradientOp>(value.getDefiningOp()))
      return weightBehind(value.getDefiningOp()->getOperand(0));
    auto reshape = value.getDefiningOp<ReshapeOp>();
    auto read = (reshape ? reshape.getInput() : value).getDefiningOp<ReadOp>();
    StateOp state = read ? symbols.lookup<StateOp>(read.getState()) : nullptr;
    return state && holdsWeights(state) && savedShapeOf(state) == shapeOf(value) ? state : nullptr;
  }

  Shape unpacked(ArrayRef<int64_t> shape, int64_t dim) const {
    Shape result = withSize(shape, dim, shape[dim] / parts);
    result.insert(result.begin() + dim, parts);
    return result;
  }

  SymbolTable &symbols;
  bool mayView;
  int64_t parts;
  SmallVector<std::pair<StateOp, int64_t>> weights;
};

struct UnpackWeights : impl::UnpackWeightsBase<UnpackWeights> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    SymbolTable symbols(getOperation());
    for (SliceOp slice : collect<SliceOp>(function)) {
      std::optional<int64_t> dim = partedDim(slice);
      Value whole = slice.getInput();
      // One cut alone, as of a position table, is no packing.
      if (!dim || whole.hasOneUse() || !llvm::all_of(whole.getUsers(), [&](Operation *user) {
            return partedDim(user) == dim && user->getResult(0).getType() == slice.getType();
          }))
        continue;
      int64_t size = shapeOf(slice)[*dim];
      Unpacker unpacker(symbols, choose, shapeOf(whole)[*dim] / size);
      if (!unpacker.trace(whole, *dim) || !unpacker.viewWeights())
        continue;
      Builder b(slice);
      slice.replaceAllUsesWith(
          unpacker.part(b, slice.getInput(), *dim, slice.getStarts()[*dim] / size));
    }
    eraseDeadOps(function);
    spreadViews(getOperation());
  }
};

} // namespace
} // namespace acc
