// --strategy auto: the fastest plan that fits.
#pragma once

#include "Estimate.h"
#include "Simulation.h"

namespace acc {

/// What compiling with some options showed.
struct Trial {
  ProgramOptions options;
  int64_t peakBytes = 0;
  Forecast forecast;
  /// Why the model does not compile so; or "".
  std::string refusal;

  bool fits() const { return refusal.empty() && peakBytes <= *options.memoryLimit; }
  /// Whether the search prefers it. Any that fits beats all that do not.
  bool beats(const Trial &other) const;
  /// The flags that choose this plan.
  std::string flags() const;
  std::string whyBehind(const Trial &winner) const;
};

/// `planned` is null if the options were refused, for the reason `errors`.
Trial assess(const ProgramOptions &options, ModuleOp planned, std::string errors,
             const Hardware &hardware);

/// The best trial comes first. `options` have a memory limit. Throws InputError if none fits.
std::vector<Trial> searchPlans(const ProgramOptions &options, const Workload &work,
                               const Hardware &hardware,
                               function_ref<Trial(const ProgramOptions &)> compile);

} // namespace acc
