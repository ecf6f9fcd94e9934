// What is known of a job's ranks, and the first cause of a failure that follows from it.
#pragma once

#include "job/Rendezvous.h"
#include "job/StoreServer.h"

#include <set>

namespace acc::runtime {

class FailureDetector {
public:
  /// The reports are those that the ranks will have made, and outlive the detector.
  FailureDetector(std::chrono::seconds timeout, const std::vector<FailureReport> &reports)
      : timeout(timeout), reports(reports) {}

  void addStart(int64_t rank) { ranks[rank]; }
  /// `status` is as `waitpid` gives it.
  void addChange(int64_t number, int status);
  /// A cause that no rank's complaint can come before. Only the first counts.
  void addCause(Outcome outcome);

  bool hasStarted(int64_t rank) const { return ranks.contains(rank); }
  bool allEnded() const;
  /// Whether a rank has exited as it does after saving on SIGTERM.
  bool hasStopped() const { return stopped; }
  /// Whether the first cause is that SIGTERM killed a rank.
  bool wasTerminated() const { return terminated; }

  bool isTroubled() const;
  /// How much longer it is worth waiting for the true cause, counted from the first trouble.
  Clock::duration patience() const;
  /// `suspect` describes a machine that has fallen silent, which explains any complaint.
  Outcome verdict(const std::optional<std::string> &suspect) const;

private:
  struct Rank {
    bool ended = false;
    std::optional<Clock::time_point> suspendedSince;
  };

  /// The living ranks that have not complained.
  std::set<int64_t> silentRanks() const;
  bool hasTimedOut() const;

  std::chrono::seconds timeout;
  const std::vector<FailureReport> &reports;
  std::map<int64_t, Rank> ranks;
  std::optional<Outcome> cause;
  bool stopped = false;
  bool terminated = false;
};

} // namespace acc::runtime
