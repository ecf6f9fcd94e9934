// Progress on standard error: a bar on a terminal, and plain lines elsewhere.
#pragma once

#include "Train.h"

namespace acc::runtime {

class Progress {
public:
  explicit Progress(int64_t steps);
  Progress(const Progress &) = delete;
  Progress &operator=(const Progress &) = delete;
  ~Progress() { endLine(); }

  void add(const StepResult &result);
  /// Leaves the bar's line, so that something else can be printed.
  void endLine();

private:
  int64_t steps;
  bool terminal;
  bool barShown = false;
  /// The time and the count of the steps since the last one shown.
  std::chrono::duration<double> unshownTime{};
  int64_t unshownSteps = 0;
};

} // namespace acc::runtime
