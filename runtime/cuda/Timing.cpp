#include "Timing.h"

#include <algorithm>

namespace acc::runtime::cuda {

constexpr std::string_view activity = "measuring time";

Timestamp::Timestamp() {
  cudaEvent_t created = nullptr;
  check(cudaEventCreate(&created), activity);
  event.reset(created);
}

void Timestamp::record(cudaStream_t stream) const {
  check(cudaEventRecord(event.get(), stream), activity);
}

void Timestamp::wait() const { check(cudaEventSynchronize(event.get()), activity); }

double Timestamp::secondsSince(const Timestamp &earlier) const {
  wait();
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, earlier.event.get(), event.get()), activity);
  return milliseconds / 1e3;
}

std::optional<double> secondsToRun(cudaStream_t stream, const std::function<bool()> &enqueue) {
  constexpr int rounds = 3;
  constexpr double secondsPerRound = 2e-3;
  constexpr double mostRuns = 32;
  Timestamp start;
  Timestamp end;
  // An untimed run goes first. It loads the kernel, and the others are queued while it runs.
  auto average = [&](int runs) -> std::optional<double> {
    bool runsWell = enqueue();
    start.record(stream);
    for (int run = 0; run < runs && runsWell; ++run)
      runsWell = enqueue();
    end.record(stream);
    double seconds = end.secondsSince(start) / runs;
    return runsWell ? std::optional(seconds) : std::nullopt;
  };
  std::optional<double> best = average(1);
  for (int round = 0; round < rounds && best; ++round)
    best = std::min(best, average(static_cast<int>(
                              std::clamp(secondsPerRound / std::max(*best, 1e-9), 1.0, mostRuns))));
  // What a refused launch left must not be blamed on a later call.
  if (!best)
    (void)cudaGetLastError();
  return best;
}

} // namespace acc::runtime::cuda
