// --strategy auto: the fastest plan that fits.
#pragma once

#include "planner/Estimate.h"
#include "planner/Simulation.h"

namespace acc {

/// What compiling with some options showed.
struct Trial {
  ProgramOptions options;
  int64_t peakBytes = 0;
  Forecast forecast;
  /// Why the model does not compile so, and in which phase; or "".
  std::string refusal, refusingPhase;

  bool fits() const {
    return refusal.empty() && peakBytes <= options.memoryLimit.value_or(INT64_MAX);
  }
  /// Whether the search prefers it. Any that fits beats all that do not.
  bool beats(const Trial &other) const;
  /// The flags that choose this plan.
  std::string flags() const;
  std::string whyBehind(const Trial &winner) const;
};

/// The one that is likeliest to be best comes first.
inline constexpr std::array pipelineSchedules{"zero-bubble", "1f1b", "interleaved"};

/// The best trial comes first. `options` have a memory limit. Throws InputError if none fits.
std::vector<Trial> searchPlans(const ProgramOptions &options, const Workload &work,
                               const Hardware &hardware,
                               function_ref<Trial(const ProgramOptions &)> compile);

} // namespace acc
