// Ends a rank that is stuck waiting for a peer.
//
// A call that waits for a lost peer cannot be made to throw. It may be blocked anywhere in NCCL or
// the driver, and aborting a communicator itself waits for the graph that holds its work. So
// another thread reports the cause and ends the process, which the driver cleans up after.
#pragma once

#include "acc/Support/Error.h"
#include "device/Device.h"

#include <functional>
#include <mutex>
#include <optional>
#include <thread>

namespace acc::runtime::cuda {

class Watchdog {
public:
  /// Says what has failed, if anything. It is called on the watchdog's thread.
  using Probe = std::function<std::optional<std::string>()>;

  /// Does nothing in a job of one rank, which has nobody to wait for.
  Watchdog(const Placement &placement, Store *store);

  /// While it lives, the process ends if the timeout passes or the probe finds a failure.
  class Guard {
  public:
    Guard(Watchdog &watchdog, std::string_view activity, Probe probe = {});
    Guard(const Guard &) = delete;
    Guard &operator=(const Guard &) = delete;
    ~Guard();

  private:
    Watchdog &watchdog;
  };

private:
  struct Watch {
    std::string_view activity;
    std::chrono::steady_clock::time_point deadline;
    Probe probe;
  };

  void patrol(const std::stop_token &stop);
  [[noreturn]] void fail(const RunError &cause) const;

  Placement placement;
  Store *store;
  std::mutex mutex;
  std::optional<Watch> watch;
  std::jthread thread;
};

} // namespace acc::runtime::cuda
