// Calling a function on batch after batch, with the next one always loading.
#pragma once

#include "Device.h"
#include "Feed.h"

namespace acc::runtime {

/// What one call returned.
class Fetched {
public:
  Fetched(const program::Function &function, std::span<const std::byte> region)
      : function(function), region(region) {}

  /// 0 if the function has no such result.
  float result(std::string_view name) const;
  /// The message of a fault that the call raised.
  std::optional<std::string_view> fault() const;

  std::span<const std::byte> bytes(program::Offset offset, int64_t count) const {
    return region.subspan(offset - function.fetch.offset, count);
  }

private:
  float valueOf(const program::Scalar &scalar) const;

  const program::Function &function;
  std::span<const std::byte> region;
};

/// How many steps the function has skipped so far. No call may be under way.
int64_t readSkippedSteps(Device &device, const program::Function &function);

/// Makes it the function that the device runs, with its constants in place.
void handOver(Device &device, const program::Function &function);

/// Calls a function that has no inputs and no results.
void callOnce(Device &device, const program::Function &function);

/// Hands the device to the feed's function, and calls it for steps `first` to `last`. After SIGTERM
/// it throws Stopped, once every call that has begun is received.
void callSteps(Device &device, const Feed &feed, int64_t first, int64_t last,
               const std::function<void(int64_t step, const Fetched &)> &receive);

} // namespace acc::runtime
