// metrics.jsonl: a line of JSON per step.
#pragma once

#include "Train.h"
#include "acc/Support/Descriptor.h"

namespace acc::runtime {

class MetricsLog {
public:
  /// Makes the folder, claims it against other runs, and starts an empty log. Throws InputError.
  explicit MetricsLog(const std::filesystem::path &folder);

  void add(const StepResult &result, double learningRate);

private:
  std::filesystem::path path;
  Descriptor file;
};

} // namespace acc::runtime
