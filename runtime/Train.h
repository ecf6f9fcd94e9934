// The loops of training and evaluation.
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
  /// In fp16: what the loss was multiplied by, and whether that overflowed. The loss and the norm
  /// of such a step need not be finite.
  std::optional<float> lossScale;
  bool skipped = false;
  /// The schedule is this many steps behind.
  int64_t skippedBefore = 0;
};

/// Runs steps `first` to `last`, and reports each. Throws RunError at a fault, or at a loss or
/// gradient that is not finite, unless a smaller loss scale may mend that. The first step's time
/// counts from `since`.
void train(Device &device, const Feed &feed, int64_t first, int64_t last,
           const std::function<void(const StepResult &)> &report,
           std::chrono::steady_clock::time_point since = std::chrono::steady_clock::now());

/// The loss of all the feed's rows, as if they were one batch. Throws RunError at a fault.
float evaluate(Device &device, const Feed &feed);

} // namespace acc::runtime
