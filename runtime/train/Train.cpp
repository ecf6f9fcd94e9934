#include "train/Train.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"
#include "device/Calls.h"

#include <cmath>
#include <utility>

namespace acc::runtime {

static StepResult readResults(int64_t step, const Fetched &fetched) {
  if (auto fault = fetched.fault())
    throw RunError(text("at step ", step, ", ", *fault));
  StepResult result{step, fetched.result("loss"), fetched.result("grad_norm")};
  if (float scale = fetched.result("loss_scale"); scale > 0)
    result.lossScale = scale;
  result.skipped = fetched.result("skipped") != 0;
  if (result.skipped && result.lossScale <= leastLossScale)
    throw RunError(text("step ", step, " overflows even at a loss scale of ", *result.lossScale,
                        ", so no model is saved; check the data, or use --mixed-precision bf16"));
  if (result.skipped)
    result.gradNorm = NAN;
  for (auto [name, value] : {std::pair{"loss", result.loss}, {"gradient norm", result.gradNorm}})
    if (!std::isfinite(value) && !result.skipped)
      throw RunError(text("the ", name, " is ", std::isnan(value) ? "NaN" : "infinite", " at step ",
                          step, ", so no model is saved; check the data, or try a lower --lr"));
  return result;
}

void train(Device &device, const Feed &feed, int64_t first, int64_t last,
           const std::function<void(const StepResult &)> &report,
           std::chrono::steady_clock::time_point since) {
  int64_t skips = readSkippedSteps(device, feed.function);
  callSteps(device, feed, first, last, [&](int64_t step, const Fetched &fetched) {
    StepResult result = readResults(step, fetched);
    result.skippedBefore = std::exchange(skips, skips + (result.skipped ? 1 : 0));
    auto end = std::chrono::steady_clock::now();
    result.time = end - std::exchange(since, end);
    report(result);
  });
}

float evaluate(Device &device, const Feed &feed) {
  float loss = 0;
  callSteps(device, feed, 1, feed.batches.steps(), [&](int64_t step, const Fetched &fetched) {
    if (auto fault = fetched.fault())
      throw RunError(text("in batch ", step, " of the evaluation, ", *fault));
    loss = fetched.result("loss");
  });
  return loss;
}

} // namespace acc::runtime
