// Calling functions, one after the other, without letting the device wait for the host.
#pragma once

#include "device/Device.h"

#include <deque>
#include <functional>

namespace acc::runtime {

/// GradScaler's defaults.
inline constexpr double usualLossScale = 65536;
inline constexpr int64_t usualLossScaleWindow = 2000;

/// Values for the `scalars` of a function, by name.
struct Scalars {
  std::map<std::string, double> reals;
  std::map<std::string, int64_t> integers;

  /// Writes those that the function wants into a copy of its `feed`, and the rank's positions.
  void writeTo(std::span<std::byte> feed, const program::Function &function,
               std::span<const program::MeshAxis> mesh, int64_t rank);
};

/// What one call returned.
class Fetched {
public:
  Fetched(const program::Function &function, std::span<const std::byte> region)
      : function(function), region(region) {}

  /// 0 if the function has no such result.
  float result(std::string_view name) const;
  /// The message of a fault that the call raised. Early results include every fault.
  std::optional<std::string_view> fault() const;

  std::span<const std::byte> bytes(program::Offset offset, int64_t count) const {
    return region.subspan(offset - function.fetch.offset, count);
  }

private:
  float valueOf(const program::Scalar &scalar) const;

  const program::Function &function;
  std::span<const std::byte> region;
};

/// The calls that are under way on a device.
class CallQueue {
public:
  using Receiver = std::function<void(const Fetched &)>;

  explicit CallQueue(Device &device) : device(device) {}

  /// Chooses what the next calls run, with its constants in place. A `preparation` runs first.
  void select(const program::Function &function, const program::Function *preparation = nullptr);
  /// Finishes all calls and forgets the choice, since something else will use the device.
  void release();

  /// Where to put the next call's feed. It waits until there is room for a call.
  std::span<std::byte> nextFeed();
  void start(Receiver receive, EarlyReceiver receiveEarly = [](std::span<const std::byte>) {});

  bool isEmpty() const { return running.empty(); }
  void finishOldest();
  void finishAll();

private:
  Device &device;
  const program::Function *selected = nullptr;
  std::deque<std::pair<Receiver, EarlyReceiver>> running;
  int64_t started = 0;
};

/// How many steps the function has skipped so far. No call may be under way.
int64_t readSkippedSteps(Memory &memory, const program::Function &function);

} // namespace acc::runtime
