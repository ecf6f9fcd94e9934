#include "Rebatch.h"

namespace acc {

#define GEN_PASS_DEF_REBATCH
#include "acc/Passes/Passes.h.inc"

namespace rebatch {

std::optional<Indexing> Indexing::of(Operation *op) {
  Indexing indexing;
  if (auto gather = dyn_cast<GatherOp>(op))
    indexing = {false, gather.getResult(), gather.getIndices(), gather.getDims()};
  else if (auto scatter = dyn_cast<ScatterOp>(op))
    indexing = {true, scatter.getUpdates(), scatter.getIndices(), scatter.getDims()};
  else
    return std::nullopt;
  indexing.indexed = llvm::filter_to_vector(dimRange(0, std::ssize(indexing.dims)),
                                            [&](int64_t dim) { return indexing.dims[dim] < 0; });
  return indexing;
}

Expr rowNumbers(Builder &b, ArrayRef<int64_t> shape, BatchDim batch, int64_t rows, Type element) {
  Expr row = b.make<IotaOp>(RankedTensorType::get(shape, element), batch.dim);
  if (batch.inner > 1)
    row = row / static_cast<double>(batch.inner);
  return shape[batch.dim] > rows * batch.inner ? b.remainder(row, static_cast<double>(rows)) : row;
}

Value tieToBatch(Builder &b, Value x, BatchDim batch, Value input) {
  if (shapeOf(x)[batch.dim] != shapeOf(input).front() * batch.inner)
    return x;
  return b.make<BoundOp>(x, batch.dim, b.extent(input, 0) * b.integer(batch.inner));
}

} // namespace rebatch

namespace {

struct Rebatch : impl::RebatchBase<Rebatch> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    Block &old = function.front();
    if (old.args_empty() || rankOf(old.getArgument(0)) == 0)
      return;
    int64_t fixed = shapeOf(old.getArgument(0)).front();
    if (fixed == rows)
      return;

    Block &fresh = function.getBody().emplaceBlock();
    Builder b(function.getLoc(), &getContext());
    b.setInsertionPointToStart(&fresh);
    try {
      for (BlockArgument input : old.getArguments()) {
        if (rankOf(input) == 0 || shapeOf(input).front() != fixed || fixed == 0)
          throw rebatch::Refusal(input.getLoc(), "has an input that does not start with the batch");
        auto type = cast<ShapedType>(input.getType());
        fresh.addArgument(type.clone(withSize(type.getShape(), 0, rows)), input.getLoc());
      }
      (fixed == 1 ? rebatch::fromOneRow : rebatch::fromSeveralRows)(b, old, fresh.getArguments());
    } catch (const rebatch::Refusal &refusal) {
      fresh.erase();
      emitError(refusal.where) << "the model was exported for a batch of " << fixed
                               << ", and cannot be changed to " << rows.getValue()
                               << ", because it " << refusal.what() << "; use --batch-size "
                               << fixed << ", or export with a dynamic first dimension";
      return signalPassFailure();
    }
    old.erase();
    refreshType(function);
    eraseDeadOps(function);
    emitRemark(UnknownLoc::get(&getContext()))
        << "changed the model's fixed batch of " << fixed << " to " << rows.getValue();
  }
};

} // namespace
} // namespace acc
