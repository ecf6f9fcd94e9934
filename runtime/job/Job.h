// This process's membership of a job, whether acc-launch started it or it runs by itself.
#pragma once

#include "acc/Support/Text.h"
#include "job/StoreClient.h"

#include <functional>
#include <iostream>

namespace acc::runtime {

/// Whether a launcher started this process as a rank.
bool isLaunched();

class Job {
public:
  /// Connects to the launcher, if the environment names one.
  Job();

  bool launched() const { return launcher != nullptr; }
  bool leads() const { return place.rank == 0; }
  const Placement &placement() const { return place; }
  /// Null for a job of one rank.
  Store *store() const { return place.ranks > 1 ? launcher.get() : nullptr; }

  /// Another connection to the launcher, for another thread. Null without a launcher.
  std::unique_ptr<StoreClient> connect() const;
  /// The numeric address at which all machines reach machine 0.
  const std::string &mainHost() const { return address.host; }

  /// Takes the count of ranks that the program was compiled for, unless the launcher set one.
  void settleRanks(int64_t compiled);

  /// Lets the launcher start the ranks that wait for this one, and checks that it is about to run
  /// the same thing as rank 0: ranks that disagree would hang or abort.
  void assemble(const std::string &fingerprint);

  // All ranks call these together, and in the same order.
  void barrier();
  /// Gives rank 0 every rank's value, and the others nothing.
  std::vector<std::string> gather(const std::string &value);
  /// Gives every rank the value of rank 0.
  std::string broadcast(const std::string &value);

  /// Prints a line once for the whole job.
  void say(const auto &...parts) const {
    if (leads())
      std::cerr << text(parts..., '\n');
  }

  /// Runs `body`. Under the launcher, an exception is handed to it, and the call never returns.
  void reportingFailure(const std::function<void()> &body);

private:
  Placement place;
  Endpoint address;
  std::string token;
  std::unique_ptr<StoreClient> launcher;
  int64_t exchanges = 0;
};

} // namespace acc::runtime
