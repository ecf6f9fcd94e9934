// Getting a plan under the memory limit.
#pragma once

#include "MemoryPlan.h"
#include "Pipeline.h"

namespace acc {

/// `--recompute auto`. It plans copies of the partitioned module, to find the fewest recomputed
/// blocks, and then chunks of logits, that fit. If nothing does, it saves all it can.
std::unique_ptr<Pass> createFitMemory(const ProgramOptions &options,
                                      const FunctionOptions &function);

/// The peak under other options; nothing if the model refuses them.
using PeakFinder = function_ref<std::optional<int64_t>(const ProgramOptions &)>;

/// Why a plan over the limit is refused, with flags that `peakUnder` shows to fit.
std::string explainRefusal(const ProgramOptions &options, const MemoryPlan &plan,
                           PeakFinder peakUnder);

} // namespace acc
