// The kernels by which a run checks a GPU.
#pragma once

#include "Options.h"

#include "acc/IR/Step.h"

namespace acc {

/// None for the CPU.
std::vector<program::KernelSample> generateSamples(MLIRContext &context,
                                                   const ProgramOptions &options);

} // namespace acc
