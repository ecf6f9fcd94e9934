// The loops of training and evaluation.
#pragma once

#include "device/Device.h"
#include "observe/Metrics.h"
#include "train/Feed.h"

namespace acc::runtime {

/// Runs steps `first` to `last`, and reports each. Throws RunError at a fault, or at a loss or
/// gradient that is not finite, unless a smaller loss scale may mend that. The first step's time
/// counts from `since`.
void train(Device &device, const Feed &feed, int64_t first, int64_t last,
           const std::function<void(const StepResult &)> &report,
           std::chrono::steady_clock::time_point since = std::chrono::steady_clock::now());

/// The loss of all the feed's rows, as if they were one batch. Throws RunError at a fault.
float evaluate(Device &device, const Feed &feed);

} // namespace acc::runtime
