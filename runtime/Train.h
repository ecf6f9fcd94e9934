// The training loop.
#pragma once

#include "Device.h"
#include "Feed.h"

namespace acc::runtime {

struct StepResult {
  int64_t step = 0;
  float loss = 0;
  float gradNorm = 0;
  /// From the end of the step before.
  std::chrono::duration<double> time{};
};

/// Runs steps 1 to `steps`, and reports each. Throws RunError at a fault, or at a loss or gradient
/// that is not finite.
void train(const program::Program &program, Device &device, const Feed &feed, int64_t steps,
           const std::function<void(const StepResult &)> &report);

} // namespace acc::runtime
