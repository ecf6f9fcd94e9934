#include "../Rewriting.h"

namespace acc {

#define GEN_PASS_DEF_DECOMPOSE
#include "acc/Passes/Passes.h.inc"

namespace {

struct Decompose : impl::DecomposeBase<Decompose> {
  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    for (Decomposable op : collect<Decomposable>(function))
      if (!isa<LibraryCall, DecodeOp>(*op))
        decompose(op);
    // A composite that works across the batch was decomposed when the rows were masked.
    for (ExtentOp op : collect<ExtentOp>(function)) {
      op.replaceAllUsesWith(Value(Builder(op).integer(shapeOf(op.getInput())[op.getDim()])));
      op.erase();
    }
    for (MaskOp op : collect<MaskOp>(function)) {
      Builder b(op);
      Value x = op.getInput();
      if (std::optional<APFloat> fill = op.getFill())
        x = b.select(b.isReal(shapeOf(x), static_cast<int64_t>(op.getDim()), op.getExtent()), x,
                     fill->convertToDouble());
      op.replaceAllUsesWith(x);
      op.erase();
    }
    for (StopGradientOp op : collect<StopGradientOp>(function)) {
      op.replaceAllUsesWith(op.getInput());
      op.erase();
    }
  }
};

} // namespace
} // namespace acc
