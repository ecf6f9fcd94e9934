#include "../Rewriting.h"
#include "Bounder.h"

namespace acc {

#define GEN_PASS_DEF_BOUNDSIZES
#include "acc/Passes/Passes.h.inc"

namespace {

struct BoundSizes : impl::BoundSizesBase<BoundSizes> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    auto bounds = function->getAttrOfType<DenseI64ArrayAttr>(attr::bounds);
    if (!bounds)
      return;
    try {
      if (hasMicroBatches && llvm::any_of(bounds.asArrayRef(), [](int64_t x) { return x > 0; }))
        for (PerMicroBatchOp statistic : function.getOps<PerMicroBatchOp>())
          throw NeedsExactSizes{statistic.getLoc(),
                                "padding would move rows to other micro-batches"};
      Bounder(function).run();
    } catch (const NeedsExactSizes &need) {
      emitError(need.location) << "this needs its exact sizes, since " << need.reason;
      signalPassFailure();
    }
  }
};

} // namespace
} // namespace acc
