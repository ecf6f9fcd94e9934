// Reads all of a run's inputs once, to identify them and to find damage. Large ones are read beside
// the training, and until that ends their files stand for them.
#pragma once

#include "checkpoint/Identity.h"
#include "data/Array.h"
#include "job/Job.h"

#include <condition_variable>
#include <mutex>
#include <set>
#include <thread>

namespace acc::runtime {

/// The first rank of each machine reads. All ranks call each member together, unless it says
/// otherwise, and each throws InputError for a damaged array, or for copies that differ.
class InputScan {
public:
  /// By flag.
  using Inputs = std::map<std::string, std::vector<Array>>;

  /// Small inputs are known when it returns.
  InputScan(Job &job, Inputs inputs);

  /// Waits until that is enough to compare with `earlier`, and takes over what that knows of
  /// untouched files. Only rank 0 gives and gets anything.
  Identities identify(std::span<const Identities> earlier = {});
  /// Waits for the arrays whose files state a checksum.
  void verify();
  /// For any rank, alone. It does not wait.
  void checkForDamage();

private:
  void read(const std::stop_token &stop, Inputs inputs);
  /// Brings `known` up to date, until `isEnough` holds on rank 0.
  void await(const std::function<bool()> &isEnough);
  void merge(const std::vector<std::string> &reports);

  Job &job;
  std::set<std::string> toVerify;
  Identities known;
  bool isComplete = false;

  std::mutex mutex;
  std::condition_variable progressed;
  /// Of this machine's copies.
  Identities own;
  std::string damage;
  bool hasRead = false;
  std::jthread reader;
};

} // namespace acc::runtime
