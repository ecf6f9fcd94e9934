// metrics.jsonl: a line of JSON per step, and per evaluation.
#pragma once

#include "Train.h"
#include "acc/Support/Descriptor.h"
#include "trackers/Tracker.h"

namespace acc::runtime {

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

} // namespace acc::runtime
