// What to tell a user whose plan is over the memory limit.
#pragma once

#include "acc/Config/ProgramOptions.h"
#include "planner/MemoryPlan.h"

namespace acc {

/// The peak under other options; nothing if the model refuses them.
using PeakFinder = function_ref<std::optional<int64_t>(const ProgramOptions &)>;

/// Why a plan over the limit is refused, with flags that `peakUnder` shows to fit.
std::string explainRefusal(const ProgramOptions &options, const MemoryPlan &plan,
                           PeakFinder peakUnder);

} // namespace acc
