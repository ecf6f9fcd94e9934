#include "../Rewriting.h"
#include "acc/IR/Stages.h"

namespace acc {

#define GEN_PASS_DEF_INLINETASKS
#include "acc/Passes/Passes.h.inc"

namespace {

/// Moves a block's receives, its work and its sends before `end`, and then those of the task
/// within. Returns what the block yields.
SmallVector<Value> inlineTask(Block &block, Operation *end, Value turns) {
  SmallVector<Operation *> receives, work, sends;
  LoopOp inner;
  for (Operation &op : block.without_terminator()) {
    if (op.hasAttr(attr::task))
      inner = cast<LoopOp>(op);
    else
      (isa<ReceiveOp>(op) ? receives : isa<SendOp>(op) ? sends : work).push_back(&op);
  }
  auto append = [&](ArrayRef<Operation *> task) {
    Builder b(end);
    TaskOp::create(b, turns);
    for (Operation *op : task)
      op->moveBefore(end);
  };
  llvm::for_each(receives, append);
  append(work);
  llvm::for_each(sends, append);

  if (inner) {
    for (auto [carried, init] : llvm::zip(inner.getBody()->getArguments(), inner.getInits()))
      carried.replaceAllUsesWith(init);
    inner->replaceAllUsesWith(inlineTask(*inner.getBody(), end, turns));
    inner.erase();
  }
  return block.getTerminator()->getOperands();
}

struct InlineTasks : impl::InlineTasksBase<InlineTasks> {
  void runOnOperation() override {
    for (LoopOp loop : mainFunction(getOperation()).getOps<LoopOp>()) {
      if (!loop->hasAttr(attr::timetable))
        continue;
      Builder b(loop);
      Value turns = b.constant(b.getI64TensorAttr(dimRange(0, turnsOf(loop))));
      inlineTask(*loop.getBody(), loop.getBody()->getTerminator(), turns);
    }
  }
};

} // namespace
} // namespace acc
