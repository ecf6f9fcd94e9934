#include "Pipeline.h"

#include "acc/Passes/Passes.h"

namespace acc {

void appendDevicePhases(std::vector<Phase> &phases, const ProgramOptions &options,
                        const FunctionOptions &function) {
  auto begin = [&](const char *name) { phases.push_back({name}); };
  auto add = [&](auto... passes) { (phases.back().passes.push_back(std::move(passes)), ...); };
  bool isCuda = options.target == "cuda";

  begin("fuse");
  if (options.format >= 2)
    add(createInvertScatters(), createChannelsLast({.tensorCores = isCuda}), createSimplify(),
        createMergeMoments(), createNarrowActivations());
  add(createBucketCollectives(), createLowerProducts({.widen = !isCuda}), createSimplify(),
      createSplitReductions({.fewRows = isCuda ? 64 : 8}), createFormViews(), createFuse());

  begin("schedule");
  add(createSchedule());

  begin("plan");
  add(createPlanMemory({function.reserved}));
}

} // namespace acc
