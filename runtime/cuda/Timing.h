// Measuring time on the GPU.
#pragma once

#include "Resources.h"

#include <functional>
#include <optional>

namespace acc::runtime::cuda {

/// A moment in a stream.
class Timestamp {
public:
  Timestamp();

  void record(cudaStream_t stream) const;
  /// Waits for this one. Both must have been recorded.
  double secondsSince(const Timestamp &earlier) const;
  void wait() const;

private:
  Event event;
};

/// How long the work that `enqueue` puts on the stream takes, once warm. It runs many times, and
/// returns false if it cannot run.
std::optional<double> secondsToRun(cudaStream_t stream, const std::function<bool()> &enqueue);

} // namespace acc::runtime::cuda
