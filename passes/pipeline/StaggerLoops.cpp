#include "../Rewriting.h"

#include "acc/IR/Stages.h"

namespace acc {

#define GEN_PASS_DEF_STAGGERLOOPS
#include "acc/Passes/Passes.h.inc"

namespace {

/// The half that needs the next stage's answer begins by receiving it.
void inlineSecondHalf(LoopOp inner) {
  Block &body = *inner.getBody();
  (*body.getOps<ReceiveOp>().begin())->moveBefore(inner);
  Operation *yield = body.getTerminator();
  IRRewriter(inner).inlineBlockBefore(&body, inner, inner.getInits());
  inner->replaceAllUsesWith(yield->getOperands());
  yield->erase();
  inner.erase();
}

/// The second half needs the number of its own turn, when the counter has moved on.
void copyCounter(LoopOp loop) {
  Block &body = *loop.getBody();
  Value counter = body.getArgument(0);
  Type type = counter.getType();
  Builder b(loop.getLoc(), &body, body.begin());
  auto fusion = FusionOp::create(b, TypeRange{type, type}, counter, IntegerAttr());
  counter.replaceAllUsesExcept(fusion.getResult(0), fusion);
  body.getTerminator()->setOperand(0, fusion.getResult(1));

  Value inside = b.createBlock(&fusion.getRegion(), {}, type, b.getLoc())->getArgument(0);
  auto plus = [&](int64_t step) -> Value {
    return arith::AddIOp::create(b, inside, b.integer(step));
  };
  YieldOp::create(b, ValueRange{plus(0), plus(1)});
}

struct StaggerLoops : impl::StaggerLoopsBase<StaggerLoops> {
  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    for (LoopOp loop : llvm::to_vector(function.getOps<LoopOp>())) {
      if (!loop->hasAttr(attr::lead))
        continue;
      Block &body = *loop.getBody();
      for (LoopOp inner : llvm::to_vector(body.getOps<LoopOp>()))
        inlineSecondHalf(inner);
      if (integerAttr(loop, attr::lead, 0) > 0)
        copyCounter(loop);
      Halves halves(loop);
      if (halves.intake && halves.intake != &body.front())
        halves.intake->moveBefore(&body.front());
      if (halves.reply)
        halves.reply->moveBefore(body.getTerminator());
    }
    eraseDeadOps(function);
  }
};

} // namespace
} // namespace acc
