#include "../Rewriting.h"
#include "../Rows.h"

#include "acc/IR/Fusion.h"

#include <mlir/IR/Dominance.h>

namespace acc {

#define GEN_PASS_DEF_SKIPIDLEROWS
#include "acc/Passes/Passes.h.inc"

namespace {

/// For each value whose idle rows nothing reads: a product that says which those are.
class IdleRows {
public:
  /// The ops come last to first.
  void visit(FusionOp fusion) {
    if (fusion.getColumns() || fusion.getChunk() ||
        llvm::any_of(*fusion.getBody(), [](Operation &op) { return hasOwnKernel(&op); }))
      return;
    GroupedMatmulOp product;
    for (Value result : fusion.getResults())
      if (!agree(result, product))
        return;
    if (!product || product.getShare() == 1 ||
        !dominance.properlyDominates(product.getStarts(), fusion))
      return;

    Builder b(fusion);
    auto count = RankedTensorType::get({}, b.getI32Type());
    fusion.getInputsMutable().append(
        ViewOp::create(b, count, product.getStarts(), 0, Shape()).getResult());
    fusion.getBody()->addArgument(count, fusion.getLoc());
    fusion.setRows(shapeOf(product.getLhs())[0]);
    fusion.setShare(product.getShare());
    skipping[fusion] = product;
  }

private:
  /// Whether all that read the value skip the idle rows of one product, which `product` becomes.
  bool agree(Value value, GroupedMatmulOp &product) const {
    return llvm::all_of(value.getUses(), [&](OpOperand &use) {
      Operation *user = use.getOwner();
      if (auto view = dyn_cast<ViewOp>(user))
        return countOf(view) == countOf(value) &&
               view.getStrides() == ArrayRef(rowMajorStrides(shapeOf(view))) &&
               agree(view, product);
      auto reader = dyn_cast<GroupedMatmulOp>(user);
      if (reader ? rankOf(value) != 2 : !skipping.contains(user) || !readsOwnRows(use))
        return false;
      reader = reader ? reader : skipping.lookup(user);
      product = product ? product : reader;
      return product.getStarts() == reader.getStarts();
    });
  }

  /// Whether a kernel's results need only the same rows of the input.
  static bool readsOwnRows(OpOperand &use) {
    auto fusion = cast<FusionOp>(use.getOwner());
    SetVector<Value> reached;
    reached.insert(fusion.getBody()->getArgument(use.getOperandNumber()));
    for (size_t next = 0; next < reached.size(); ++next)
      for (OpOperand &inner : reached[next].getUses()) {
        if (isa<YieldOp>(inner.getOwner()))
          continue;
        if (!rowOperands(inner, static_cast<int64_t>(*fusion.getRows())))
          return false;
        reached.insert(inner.getOwner()->getResult(0));
      }
    return true;
  }

  DominanceInfo dominance;
  DenseMap<Operation *, GroupedMatmulOp> skipping;
};

struct SkipIdleRows : impl::SkipIdleRowsBase<SkipIdleRows> {
  void runOnOperation() override {
    IdleRows idle;
    SmallVector<FusionOp> fusions = collect<FusionOp>(getOperation());
    for (FusionOp fusion : llvm::reverse(fusions))
      idle.visit(fusion);
  }
};

} // namespace
} // namespace acc
