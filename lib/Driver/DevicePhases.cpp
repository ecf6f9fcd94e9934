#include "Fitting.h"

#include "acc/Passes/Passes.h"

namespace acc {

void appendDevicePhases(std::vector<Phase> &phases, const ProgramOptions &options,
                        const FunctionOptions &function) {
  auto begin = [&](const char *name) { phases.push_back({name}); };
  auto add = [&](auto... passes) { (phases.back().passes.push_back(std::move(passes)), ...); };
  bool isCuda = options.target == "cuda";
  // Eight times the FLOPs that the target does while it moves a byte.
  int64_t ampleIntensity = isCuda ? 2048 : 128;

  begin("fuse");
  if (options.mixedPrecision == "fp8")
    add(createSinkDequantize());
  if (options.recompute == "blocks")
    add(createChunkLogits(), createRecomputeBlocks());
  else if (options.recompute == "auto")
    add(createFitMemory(options, function));
  SmallVector<std::string> declined(options.decomposed.begin(), options.decomposed.end());
  add(createDecomposeProducts({declined}));
  add(createInvertScatters(), createChannelsLast({.tensorCores = isCuda}), createSimplify(),
      createMergeMoments(), createNarrowActivations());
  add(createBucketCollectives(), createJoinParts(), createLowerProducts({.widen = !isCuda}),
      createSimplify(), createSinkSlices(), createMergeProducts(), createFormEpilogues());
  // Matmuls exist only now.
  add(createDecomposeProducts({declined}));
  if (isCuda)
    add(createSplitScatters());
  add(createLowerSorts(), createSplitCumulations());
  add(createSimplify(), createDropBarriers(), createSplitReductions({.fewRows = isCuda ? 64 : 8}),
      createFormViews());
  // A script may change the weights between two steps.
  if (function.kind == FunctionKind::Train)
    add(createKeepCasts());
  add(createRecomputeCheap({ampleIntensity}), createAssembleInPlace(), createFuse());

  begin("schedule");
  add(createSchedule(), createOffload({options.offload}), createBatchLaunches());

  begin("plan");
  if (options.mesh && options.mesh->pp > 1)
    add(createStaggerLoops());
  add(createPlanMemory({.reservedByStage = function.reserved,
                        .listsPeak = true,
                        .listsUsage = function.listsUsage,
                        .hasWorkspaces = isCuda}));
}

} // namespace acc
