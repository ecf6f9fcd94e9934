#include "Train.h"

#include "Worker.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

namespace acc::runtime {

static StepResult readResults(const program::Program &program, int64_t step,
                              std::span<const std::byte> fetched) {
  StepResult result{.step = step};
  for (const program::Scalar &scalar : program.train->results) {
    float value = 0;
    std::memcpy(&value, &fetched[scalar.offset - program.train->fetch.offset], sizeof value);
    if (scalar.name == "loss")
      result.loss = value;
    else if (scalar.name == "grad_norm")
      result.gradNorm = value;
    else if (scalar.name.starts_with(program::faultPrefix) && value != 0)
      throw RunError(text("at step ", step, ", ", scalar.name.substr(program::faultPrefix.size())));
  }
  for (auto [name, value] : {std::pair{"loss", result.loss}, {"gradient norm", result.gradNorm}})
    if (!std::isfinite(value))
      throw RunError(text("the ", name, " is ", std::isnan(value) ? "NaN" : "infinite", " at step ",
                          step, ", so no model is saved; check the data, or try a lower --lr"));
  return result;
}

void train(const program::Program &program, Device &device, const Feed &feed, int64_t steps,
           const std::function<void(const StepResult &)> &report) {
  // The loader fills `staged` for one step while those before it are on the device.
  std::vector<std::byte> staged(program.train->feed.bytes);
  Worker loader;
  auto load = [&](int64_t step) { return loader.submit([&, step] { feed.fill(step, staged); }); };
  auto slotOf = [](int64_t step) { return static_cast<int>(step % Device::slots); };

  auto lastEnd = std::chrono::steady_clock::now();
  std::future<void> loaded = load(1);
  for (int64_t step = 1, next = 1; step <= steps; ++step) {
    while (next <= steps && next < step + Device::slots) {
      loaded.get();
      std::ranges::copy(staged, device.feed(slotOf(next)).begin());
      device.start(slotOf(next));
      if (++next <= steps)
        loaded = load(next);
    }
    StepResult result = readResults(program, step, device.finish(slotOf(step)));
    auto end = std::chrono::steady_clock::now();
    result.time = end - std::exchange(lastEnd, end);
    report(result);
  }
}

} // namespace acc::runtime
