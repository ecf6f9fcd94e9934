// The gradient of resizing an image scatters along one dimension, to places that the compiler
// knows. Each element can gather its few updates instead, which fuses, and needs no search.

#include "../Rewriting.h"

#include "acc/IR/Evaluate.h"

namespace acc {

#define GEN_PASS_DEF_INVERTSCATTERS
#include "acc/Passes/Passes.h.inc"

namespace {

/// Every element pays for as many gathers as the one with the most updates.
constexpr size_t mostUpdates = 16;

/// For each entry of the scattered dimension, the numbers of its updates, in order.
std::optional<SmallVector<Dims>> findUpdates(BroadcastOp indices, int64_t size) {
  DenseElementsAttr known = Evaluator()(indices.getInput());
  if (!known || size > 2 * known.getNumElements())
    return std::nullopt;
  SmallVector<Dims> updates(size);
  for (auto [number, index] : llvm::enumerate(integersOf(known))) {
    Dims &own = updates[std::clamp<int64_t>(index, 0, size - 1)];
    own.push_back(static_cast<int64_t>(number));
    if (own.size() > mostUpdates)
      return std::nullopt;
  }
  return updates;
}

void invert(ScatterOp op) {
  auto indices =
      op.getIndices().size() == 1 ? op.getIndices()[0].getDefiningOp<BroadcastOp>() : nullptr;
  if (!indices || countOf(op) == 0 || countOf(op.getUpdates()) == 0)
    return;
  // The indices vary along a run of dimensions, which stands where the scattered one does.
  int64_t dim = llvm::find(op.getDims(), -1) - op.getDims().begin();
  Dims run = dimRange(dim, dim + rankOf(indices.getInput()));
  if (indices.getDims() != ArrayRef(run) ||
      pick(op.getDims(), otherDims(dim, rankOf(op))) != otherDims(run, rankOf(indices)))
    return;
  std::optional<SmallVector<Dims>> updates = findUpdates(indices, shapeOf(op)[dim]);
  if (!updates)
    return;

  Builder b(op);
  Value flat = b.reshape(op.getUpdates(), withSize(shapeOf(op), dim, countOf(indices.getInput())));
  Expr total = b(op.getInit());
  for (size_t turn : llvm::seq(mostUpdates)) {
    auto numbers = llvm::map_to_vector(
        *updates, [&](const Dims &own) { return turn < own.size() ? own[turn] : -1; });
    if (*llvm::max_element(numbers) < 0)
      break;
    auto type = RankedTensorType::get(std::ssize(numbers), b.getI32Type());
    Expr table = b.constant(makeIntegers(type, numbers));
    Expr update = b.take(flat, table, dim);
    if (llvm::is_contained(numbers, -1))
      update = b.select(b.broadcast(table, shapeOf(op), dim) >= 0.0, update, 0.0);
    total = total + update;
  }
  op.replaceAllUsesWith(Value(total));
  op.erase();
}

struct InvertScatters : impl::InvertScattersBase<InvertScatters> {
  void runOnOperation() override {
    llvm::for_each(collect<ScatterOp>(getOperation()), invert);
    eraseDeadOps(mainFunction(getOperation()));
  }
};

} // namespace
} // namespace acc
