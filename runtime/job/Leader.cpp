#include "job/Leader.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <iostream>

namespace acc::runtime {

using namespace std::chrono_literals;

Watchlist Leader::watched() const {
  Watchlist list{signals.watched()};
  followers.addTo(list);
  return list;
}

std::optional<Outcome> Leader::gather() {
  bool announced = false;
  for (Clock::time_point start = Clock::now();; waitForAny(watched(), tick)) {
    for (const auto &[launcher, note] : followers.listen())
      if (note.verb == verb::signal)
        return Outcome::interruption(static_cast<int>(note.number(0)));
    if (std::vector<Signals::Signal> arrived = signals.take(); !arrived.empty())
      return Outcome::interruption(arrived[0].number);
    followers.takeLoss(); // It may yet come back.

    std::vector<std::string> names;
    for (int64_t launcher : followers.absent())
      names.push_back(rendezvous.nameOf(launcher));
    if (names.empty())
      return std::nullopt;
    Clock::duration waited = Clock::now() - start;
    if (waited > rendezvous.patience) {
      Outcome outcome = Outcome::failure(
          text(join(names, ", "), " did not join within ", rendezvous.patience.count(), " s",
               rendezvous.site.empty()
                   ? "; run the command on every machine, each with its --machine_rank"
                   : ""));
      outcome.mayRestart = false;
      return outcome;
    }
    if (waited <= 2s || std::exchange(announced, true))
      continue;
    std::cerr << text(rendezvous.tool, ": waiting for ", join(names, ", "), " to join\n");
    if (const std::string &host = rendezvous.invitation.endpoint.host;
        followers.isOnLoopback() && !isLoopback(host))
      std::cerr << text(rendezvous.tool, ": warning: here ", host,
                        " is a loopback address, which no other machine can reach; give this "
                        "machine's address as ",
                        rendezvous.site.empty() ? "--main_process_ip" : "MASTER_ADDR", '\n');
  }
}

Outcome Leader::run(const Attempt &attempt) {
  for (;; ++restarts) {
    std::optional<Outcome> outcome = gather();
    try {
      if (!outcome)
        outcome = attempt(*this);
    } catch (const InputError &error) {
      outcome = Outcome::badInput(error.what());
    } catch (const std::exception &error) {
      outcome = Outcome::failure(error.what());
    }
    // The cause is printed before any follower ends, since that may get us killed.
    bool again = outcome->mayRestart && restarts < request.maxRestarts;
    if (!outcome->message.empty())
      std::cerr << text(rendezvous.tool, ": ", outcome->message, '\n');
    if (again)
      std::cerr << text(rendezvous.tool, ": restart ", restarts + 1, " of ", request.maxRestarts,
                        '\n');
    followers.tellAll({verb::end, {text(outcome->status), outcome->message, text(again)}});
    if (!again)
      return *outcome;
  }
}

} // namespace acc::runtime
