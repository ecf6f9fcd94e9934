#include "pipeline/Fitting.h"

#include "planner/Presets.h"

#include "acc/Passes/Passes.h"
#include "acc/Target/Target.h"

namespace acc {

void appendDevicePhases(std::vector<Phase> &phases, const ProgramOptions &options,
                        const FunctionOptions &function) {
  auto begin = [&](const char *name) { phases.push_back({name}); };
  auto add = [&](auto... passes) { (phases.back().passes.push_back(std::move(passes)), ...); };
  Target target = Target::of(options.arch);
  std::string hardware = hardwareToScheduleFor(options).figures();

  begin("fuse");
  if (options.mixedPrecision == "fp8")
    add(createSinkDequantize());
  if (options.recompute == "blocks")
    add(createChunkLogits(), createRecomputeBlocks());
  else if (options.recompute == "auto")
    add(createFitMemory(options, function));
  add(createChunkFeedForward());
  SmallVector<std::string> declined(options.decomposed.begin(), options.decomposed.end());
  // cuDNN has grouped products only in 16 bits.
  if (target.hasTensorCores)
    declined.emplace_back("grouped/float32");
  if (target.hasOwnCompiler)
    declined.emplace_back("grouped");
  add(createGroupRows(), createChunkScores({.queries = target.attention.queriesInChunk}));
  if (target.attention.storesScores)
    add(createTileAttention());
  add(createDecomposeProducts({declined}));
  if (target.hasOwnCompiler) {
    add(createSimplify());
    begin("schedule");
    begin("plan");
    add(createPlanMemory({.placesTemporaries = false}));
    return;
  }
  add(createInvertScatters(), createChannelsLast({.tensorCores = target.hasTensorCores}),
      createSimplify(), createMergeMoments(), createNarrowActivations());
  add(createBucketCollectives(), createJoinParts(),
      createLowerProducts({.widen = !target.hasTensorCores}), createSimplify(), createSinkSlices(),
      createMergeProducts(), createFormEpilogues());
  // Matmuls exist only now.
  add(createDecomposeProducts({declined}));
  if (target.splitsScatters)
    add(createSplitScatters());
  add(createLowerSorts(), createSplitCumulations());
  add(createSimplify(), createDropBarriers(), createSplitReductions({.fewRows = target.fewRows}),
      createFormViews());
  if (function.trains)
    add(createKeepCasts());
  add(createRecomputeCheap({target.ampleIntensity}), createAssembleInPlace(), createFuse(),
      createSkipIdleRows());

  begin("schedule");
  add(createSchedule({hardware}), createOffload({options.offload, hardware}),
      createBatchLaunches());
  if (options.offloadsActivations)
    add(createOffloadActivations());

  begin("plan");
  if (options.mesh && options.mesh->pp > 1)
    add(createInlineTasks());
  add(createPlanMemory({.listsPeak = true,
                        .listsUsage = function.listsUsage,
                        .hasWorkspaces = target.hasLibraryBuffers}));
}

} // namespace acc
