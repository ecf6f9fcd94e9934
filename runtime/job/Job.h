// This process's membership of a job, whether acc-launch started it or it runs by itself.
#pragma once

#include "job/StoreClient.h"

#include <functional>

namespace acc::runtime {

class Job {
public:
  /// Connects to the launcher, if the environment names one.
  Job();

  bool launched() const { return launcher != nullptr; }
  bool leads() const { return place.rank == 0; }
  const Placement &placement() const { return place; }
  /// Null for a job of one rank.
  Store *store() const { return place.ranks > 1 ? launcher.get() : nullptr; }

  /// Takes the count of ranks that the program was compiled for, unless the launcher set one.
  void settleRanks(int64_t compiled);

  /// On rank 0, lets the launcher start the others. On those, checks that they are about to run
  /// the same thing: ranks that disagree would hang or abort.
  void assemble(const std::string &fingerprint);

  /// Returns once every rank has called it.
  void barrier();

  /// Runs `body`. Under the launcher, an exception is handed to it, and the call never returns.
  void reportingFailure(const std::function<void()> &body);

private:
  Placement place;
  std::unique_ptr<StoreClient> launcher;
  int64_t barriers = 0;
};

} // namespace acc::runtime
