#include "../fuse/Order.h"
#include "Chunks.h"

namespace acc {

#define GEN_PASS_DEF_CHUNKFEEDFORWARD
#include "acc/Passes/Passes.h.inc"

namespace {

bool widens(DotOp product) {
  return rankOf(product.getRhs()) == 2 && rankOf(product.getLhs()) == rankOf(product) &&
         countOf(product) >= 2 * countOf(product.getLhs());
}

/// The tensors of that size that ops join to a product's result.
SetVector<Value> wideTensorsAround(DotOp product) {
  SetVector<Value> tensors;
  tensors.insert(product);
  auto visit = [&](Operation *op) {
    for (Value x : llvm::concat<Value>(op->getOperands(), op->getResults()))
      if (countOf(x) == countOf(product) && !isFree(x) && !x.getDefiningOp<BroadcastOp>())
        tensors.insert(x);
  };
  // NOLINTNEXTLINE(modernize-loop-convert): it grows.
  for (size_t next = 0; next < tensors.size(); ++next) {
    Value tensor = tensors[next];
    if (Operation *maker = tensor.getDefiningOp())
      visit(maker);
    llvm::for_each(tensor.getUsers(), visit);
  }
  return tensors;
}

struct ChunkFeedForward : impl::ChunkFeedForwardBase<ChunkFeedForward> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    DenseSet<Operation *> done;
    for (DotOp product : collectOutsideScans<DotOp>(function)) {
      if (done.contains(product) || !widens(product) || countOf(product) <= mostElements)
        continue;
      SetVector<Value> tensors = wideTensorsAround(product);
      SmallVector<Operation *> ops = opsOn(tensors.getArrayRef());
      // With other layers in between, the tensors are kept for the backward pass anyway.
      bool standsAlone = llvm::all_of(ops, [&](Operation *op) {
        return llvm::any_of(llvm::concat<Value>(op->getOperands(), op->getResults()),
                            [&](Value x) { return tensors.contains(x); });
      });
      if (!standsAlone)
        continue;
      done.insert_range(ops);
      if (runInChunks(ops, ceilDiv(countOf(product), mostElements)) > 1)
        sortByDependence(function);
    }
    eraseDeadOps(function);
  }
};

} // namespace
} // namespace acc
