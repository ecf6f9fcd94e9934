// Getting a plan under the memory limit.
#pragma once

#include "pipeline/Pipeline.h"

namespace acc {

/// `--recompute auto`. It plans copies of the partitioned module, to find the fewest recomputed
/// blocks, and then chunks of logits, that fit. If nothing does, it saves all it can.
std::unique_ptr<Pass> createFitMemory(const ProgramOptions &options,
                                      const FunctionOptions &function);

} // namespace acc
