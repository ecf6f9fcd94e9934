// The kernels by which a run checks a GPU.
#pragma once

#include "acc/Program/Program.h"
#include "acc/Target/Target.h"

#include "acc/IR/Step.h"

namespace acc {

/// None for the CPU.
std::vector<program::KernelSample> generateSamples(MLIRContext &context, const Target &target);

} // namespace acc
