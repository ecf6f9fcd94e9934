#include "job/Stop.h"

#include <condition_variable>
#include <csignal>
#include <semaphore.h>
#include <thread>

namespace acc::runtime {
namespace {

struct Gate {
  sem_t signalled{};
  std::mutex mutex;
  std::condition_variable settled;
  int64_t started = 0;
  bool isFrozen = false;
  int64_t limit = INT64_MAX;
  std::exception_ptr failure;
};

/// Never freed, since its thread may still be waiting when the process exits.
Gate *gate = nullptr;

int64_t highestCount(StoreClient &launcher, const Placement &placement, int64_t own) {
  auto keyOf = [](int64_t rank) { return text("stopping, rank ", rank); };
  launcher.set(stopKey, "");
  if (placement.rank != 0) {
    launcher.set(keyOf(placement.rank), text(own));
    return std::stoll(launcher.get(keyOf(0)));
  }
  for (int64_t rank = 1; rank < placement.ranks; ++rank)
    own = std::max<int64_t>(own, std::stoll(launcher.get(keyOf(rank))));
  launcher.set(keyOf(0), text(own));
  return own;
}

void awaitSignal(const std::shared_ptr<StoreClient> &launcher, const Placement &placement) {
  while (::sem_wait(&gate->signalled) != 0) {
  }
  std::unique_lock lock(gate->mutex);
  gate->isFrozen = true;
  int64_t count = gate->started;
  lock.unlock();
  std::exception_ptr failure;
  try {
    if (launcher)
      count = highestCount(*launcher, placement, count);
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  gate->limit = count;
  gate->failure = failure;
  gate->isFrozen = false;
  gate->settled.notify_all();
}

} // namespace

void stopOnTermination(const Job &job) {
  gate = new Gate;
  ::sem_init(&gate->signalled, 0, 0);
  std::thread(awaitSignal, std::shared_ptr(job.connect()), job.placement()).detach();
  std::signal(SIGTERM, [](int) { ::sem_post(&gate->signalled); });
}

bool mayStartCall() {
  if (!gate)
    return true;
  std::unique_lock lock(gate->mutex);
  gate->settled.wait(lock, [] { return !gate->isFrozen; });
  if (gate->failure)
    std::rethrow_exception(gate->failure);
  if (gate->started == gate->limit)
    return false;
  ++gate->started;
  return true;
}

} // namespace acc::runtime
