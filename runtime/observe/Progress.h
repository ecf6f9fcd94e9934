// Progress on standard error: a bar on a terminal, and plain lines elsewhere.
#pragma once

#include "data/Batches.h"
#include "observe/Metrics.h"

namespace acc::runtime {

class Progress {
public:
  /// The batches outlive it.
  explicit Progress(const Batches &batches);
  Progress(const Progress &) = delete;
  Progress &operator=(const Progress &) = delete;
  ~Progress() { endLine(); }

  void add(const StepResult &result);
  /// Leaves the bar's line, so that something else can be printed.
  void endLine();

private:
  const Batches &batches;
  bool terminal;
  bool barShown = false;
  bool anyShown = false;
  /// The time, the count and the rows of the steps since the last one shown.
  std::chrono::duration<double> unshownTime{};
  int64_t unshownSteps = 0, unshownRows = 0;
};

} // namespace acc::runtime
