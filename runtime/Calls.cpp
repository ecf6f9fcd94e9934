#include "Calls.h"

#include "Worker.h"
#include "job/Stop.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace acc::runtime {

float Fetched::valueOf(const program::Scalar &scalar) const {
  float value = 0;
  std::memcpy(&value, bytes(scalar.offset, sizeof value).data(), sizeof value);
  return value;
}

float Fetched::result(std::string_view name) const {
  auto found = std::ranges::find(function.results, name, &program::Scalar::name);
  return found == function.results.end() ? 0 : valueOf(*found);
}

std::optional<std::string_view> Fetched::fault() const {
  for (const program::Scalar &scalar : function.results)
    if (scalar.name.starts_with(program::faultPrefix) && valueOf(scalar) != 0)
      return std::string_view(scalar.name).substr(program::faultPrefix.size());
  return std::nullopt;
}

int64_t readSkippedSteps(Device &device, const program::Function &function) {
  int64_t count = 0;
  if (function.skippedSteps)
    device.read(*function.skippedSteps, std::as_writable_bytes(std::span(&count, 1)));
  return count;
}

void handOver(Device &device, const program::Function &function) {
  device.select(function);
  for (const program::Constant &constant : function.constants)
    device.write(constant.offset, std::as_bytes(std::span(constant.bytes)));
}

void callOnce(Device &device, const program::Function &function) {
  handOver(device, function);
  device.start(0);
  device.finish(0);
}

void callSteps(Device &device, const Feed &feed, int64_t first, int64_t last,
               const std::function<void(int64_t, const Fetched &)> &receive) {
  handOver(device, feed.function);

  // While one step is copied to the device's slot, the loader fills the other buffer with the next.
  std::array<std::vector<std::byte>, 2> staged;
  staged.fill(std::vector<std::byte>(feed.function.feed.bytes));
  Worker loader;
  auto load = [&](int64_t step) {
    return step > last ? std::future<void>()
                       : loader.submit([&, step] { feed.fill(step, staged[step % 2]); });
  };
  auto slotOf = [](int64_t step) { return static_cast<int>(step % Device::slots); };

  // Only one step's end is unknown when the next starts, and the feed has a rate for either.
  static_assert(Device::slots <= 2);
  int64_t skips = readSkippedSteps(device, feed.function);
  std::future<void> loaded = load(first);
  for (int64_t step = first, next = first; step <= last; ++step) {
    while (next <= last && next < step + Device::slots && mayStartCall()) {
      loaded.get();
      loaded = load(next + 1);
      std::ranges::copy(staged[next % 2], device.feed(slotOf(next)).begin());
      if (skips > 0)
        feed.writeScalars(next, skips, device.feed(slotOf(next)));
      device.start(slotOf(next++));
    }
    if (next == step)
      throw Stopped();
    Fetched fetched(feed.function, device.finish(slotOf(step)));
    skips += fetched.result("skipped") != 0 ? 1 : 0;
    receive(step, fetched);
  }
}

} // namespace acc::runtime
