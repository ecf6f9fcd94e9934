#include "../Rewriting.h"

namespace acc {

#define GEN_PASS_DEF_REBATCH
#include "acc/Passes/Passes.h.inc"

namespace {

struct Rebatch : impl::RebatchBase<Rebatch> {
  using Base::Base;

  void runOnOperation() override {
    int64_t fixed = shapeOf(mainFunction(getOperation()).getArgument(0)).front();
    if (fixed == rows)
      return;
    getOperation().emitError()
        << "--batch-size " << rows << ": the model fixes its batch at " << fixed
        << " rows; leave the flag out, or export with a dynamic first dimension";
    signalPassFailure();
  }
};

} // namespace
} // namespace acc
