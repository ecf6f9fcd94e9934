#include "../Rewriting.h"

namespace acc {

#define GEN_PASS_DEF_DROPBARRIERS
#include "acc/Passes/Passes.h.inc"

namespace {

struct DropBarriers : impl::DropBarriersBase<DropBarriers> {
  void runOnOperation() override {
    for (BarrierOp barrier : collect<BarrierOp>(getOperation())) {
      barrier.replaceAllUsesWith(barrier.getInput());
      barrier.erase();
    }
  }
};

} // namespace
} // namespace acc
