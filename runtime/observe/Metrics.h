// metrics.jsonl: a line of JSON per step, and per evaluation.
#pragma once

#include "acc/Support/Descriptor.h"
#include "observe/Tracker.h"

#include <chrono>
#include <optional>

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

class MetricsLog {
public:
  /// Makes the folder and claims it against other runs. Throws InputError.
  explicit MetricsLog(const std::filesystem::path &folder);

  /// Drops the lines of the later steps, which a run that starts there will take again.
  void keepUpTo(int64_t step);

  /// The trackers get each line from now on.
  void reportTo(const std::vector<std::string> &services, const RunDescription &run) {
    trackers.emplace(services, run);
  }

  void add(const StepResult &result, double learningRate);
  void addEvaluation(int64_t step, float loss);

private:
  void append(std::string_view line);

  std::filesystem::path path;
  Descriptor file;
  /// Of those that were kept: the run may repeat that evaluation.
  std::string lastLine;
  std::optional<Trackers> trackers;
};

/// Copies a folder's log to the first free name of metrics.1.jsonl, metrics.2.jsonl and so on. The
/// file itself is the next run's lock, and stays.
void keepEarlierLog(const std::filesystem::path &out);

} // namespace acc::runtime
