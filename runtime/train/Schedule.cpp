// The learning rate of each step.
#include "train/Options.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace acc::runtime {

double learningRate(const Options &options, int64_t step, int64_t steps) {
  auto done = static_cast<double>(step - 1);
  auto warmup = static_cast<double>(options.warmupSteps);
  auto between = [&](double floor, double share) {
    return options.learningRate * (floor + (1 - floor) * share);
  };
  if (done < warmup)
    return between(options.warmupFrom, options.warmupCurve == "log"
                                           ? std::log(done + 1) / std::log(std::max(warmup, 2.0))
                                           : done / warmup);
  double span = static_cast<double>(options.decaySteps.value_or(steps)) - warmup;
  double progress = std::min((done - warmup) / std::max(span, 1.0), 1.0);
  if (options.schedule == "linear")
    return between(options.decayTo, 1 - progress);
  if (options.schedule == "cosine")
    return between(options.decayTo, (1 + std::cos(std::numbers::pi * progress)) / 2);
  return options.learningRate;
}

} // namespace acc::runtime
