// The launcher that leads a job: it gathers the others, and makes attempts until one settles it.
#pragma once

#include "job/Followers.h"
#include "job/Signals.h"

namespace acc::runtime {

class Leader {
public:
  /// Runs the job once, with every follower present, and ends what it started on this machine.
  using Attempt = std::function<Outcome(Leader &)>;

  /// The arguments outlive the leader. Throws InputError if the main port cannot be had.
  Leader(const JobRequest &request, const Rendezvous &rendezvous, Signals &signals)
      : request(request), rendezvous(rendezvous), signals(signals), followers(request, rendezvous) {
  }

  /// Tells the user and the followers how each attempt has ended, and returns the last outcome.
  Outcome run(const Attempt &attempt);

  /// The signals and the followers.
  Watchlist watched() const;
  /// A number for a follower's process that no earlier one had, so that late news is known as such.
  int64_t newNumber() { return numbers++; }

  const JobRequest &request;
  const Rendezvous &rendezvous;
  Signals &signals;
  Followers followers;
  int64_t restarts = 0;

private:
  /// Returns nothing once all are here.
  std::optional<Outcome> gather();

  int64_t numbers = 0;
};

} // namespace acc::runtime
