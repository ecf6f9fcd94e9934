#include "Watchdog.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"
#include "job/Protocol.h"

#include <cassert>
#include <condition_variable>
#include <cstdlib>

namespace acc::runtime::cuda {

using Clock = std::chrono::steady_clock;

Watchdog::Watchdog(const Placement &placement, Store *store) : placement(placement), store(store) {
  if (placement.ranks > 1)
    thread = std::jthread([this](const std::stop_token &stop) { patrol(stop); });
}

Watchdog::Guard::Guard(Watchdog &watchdog, std::string_view activity, Probe probe)
    : watchdog(watchdog) {
  std::scoped_lock lock(watchdog.mutex);
  assert(!watchdog.watch && "guards do not nest");
  watchdog.watch = Watch{activity, Clock::now() + watchdog.placement.timeout, std::move(probe)};
}

Watchdog::Guard::~Guard() {
  std::scoped_lock lock(watchdog.mutex);
  watchdog.watch.reset();
}

void Watchdog::patrol(const std::stop_token &stop) {
  constexpr std::chrono::milliseconds interval(100);
  std::condition_variable_any stopped;
  std::unique_lock lock(mutex);
  while (!stopped.wait_for(lock, stop, interval, [&] { return stop.stop_requested(); })) {
    if (!watch)
      continue;
    if (auto failure = watch->probe ? watch->probe() : std::nullopt)
      fail(RunError(text(*failure, " (while ", watch->activity, ")")));
    if (Clock::now() > watch->deadline)
      fail(TimedOut(text("timed out after ", placement.timeout.count(), " s while ",
                         watch->activity, ": a peer has stopped, or --timeout is too short")));
  }
}

void Watchdog::fail(const RunError &cause) const {
  store->abandon(cause);
  std::_Exit(
      runTool(text("rank ", placement.rank), [&]() -> int { throw RunError(cause.what()); }));
}

} // namespace acc::runtime::cuda
