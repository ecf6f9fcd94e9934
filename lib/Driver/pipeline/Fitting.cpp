#include "pipeline/Fitting.h"

#include "planner/MemoryPlan.h"

#include "acc/IR/Blocks.h"
#include "acc/Passes/Passes.h"

#include "mlir/Pass/PassManager.h"

#include <bit>

namespace acc {

namespace {

struct Savings {
  /// -1 for all.
  int64_t blocks = 0;
  int64_t chunks = 1;

  std::vector<std::unique_ptr<Pass>> passes() const {
    std::vector<std::unique_ptr<Pass>> passes;
    passes.push_back(createChunkLogits({chunks}));
    passes.push_back(createRecomputeBlocks({blocks}));
    return passes;
  }
};

/// The least number in (tooFew, enough] that fits, if more never hurts.
int64_t leastThatFits(int64_t tooFew, int64_t enough, function_ref<bool(int64_t)> fits) {
  while (enough - tooFew > 1) {
    int64_t middle = (tooFew + enough) / 2;
    (fits(middle) ? enough : tooFew) = middle;
  }
  return enough;
}

class FitMemory : public PassWrapper<FitMemory, OperationPass<ModuleOp>> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(FitMemory)

  FitMemory(ProgramOptions given, const FunctionOptions &function)
      : options(std::move(given)), function(function) {
    options.recompute = "none";
    this->function.listsUsage = false;
  }

  StringRef getArgument() const override { return "fit-memory"; }

  void runOnOperation() override {
    OpPassManager chosen(ModuleOp::getOperationName());
    for (std::unique_ptr<Pass> &pass : choose(*options.memoryLimit).passes())
      chosen.addPass(std::move(pass));
    if (failed(runPipeline(chosen, getOperation())))
      signalPassFailure();
  }

private:
  Savings choose(int64_t limit) {
    auto fits = [&](Savings savings) { return planWith(savings).peakBytes <= limit; };
    if (fits({}))
      return {};
    MemoryPlan least = planWith({-1, widestConcat});
    // Chunks need a second copy of a gathered table, which in a small batch outweighs them.
    if (least.peakBytes > limit && least.logitChunks > 1)
      if (MemoryPlan whole = planWith({-1, 1}); whole.peakBytes <= least.peakBytes)
        least = std::move(whole);
    Savings savings{least.recomputedBlocks, least.logitChunks};
    if (least.peakBytes > limit)
      return savings;
    savings.blocks = leastThatFits(savings.chunks > 1 ? -1 : 0, savings.blocks,
                                   [&](int64_t blocks) { return fits({blocks, savings.chunks}); });
    int64_t doublings =
        leastThatFits(savings.blocks > 0 ? -1 : 0, std::bit_width<uint64_t>(savings.chunks - 1),
                      [&](int64_t count) { return fits({savings.blocks, int64_t{1} << count}); });
    return {savings.blocks, int64_t{1} << doublings};
  }

  MemoryPlan planWith(Savings savings) {
    OwningOpRef<ModuleOp> trial = getOperation().clone();
    std::vector<Phase> phases;
    phases.push_back({"savings", savings.passes()});
    appendDevicePhases(phases, options, function);
    PassManager manager(&getContext());
    manager.enableVerifier(false);
    for (Phase &phase : phases)
      for (std::unique_ptr<Pass> &pass : phase.passes)
        manager.addPass(std::move(pass));
    if (failed(manager.run(*trial)))
      return {}; // The real run fails alike, and reports it.
    return {*trial, Target::of(options.arch)};
  }

  ProgramOptions options;
  FunctionOptions function;
};

} // namespace

std::unique_ptr<Pass> createFitMemory(const ProgramOptions &options,
                                      const FunctionOptions &function) {
  return std::make_unique<FitMemory>(options, function);
}

} // namespace acc
