#include "job/FailureDetector.h"

#include "acc/Support/Text.h"
#include "job/Process.h"

#include <csignal>
#include <sys/wait.h>

namespace acc::runtime {

using namespace std::chrono_literals;

void FailureDetector::addChange(int64_t number, int status) {
  Rank &rank = ranks[number];
  rank.suspendedSince = WIFSTOPPED(status) ? std::optional(Clock::now()) : std::nullopt;
  rank.ended = WIFEXITED(status) || WIFSIGNALED(status);
  if (WIFEXITED(status) && WEXITSTATUS(status) == exitStopped) {
    stopped = true;
  } else if (rank.ended && status != 0 && !cause) {
    int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    terminated = signal == SIGTERM;
    addCause(Outcome::failure(text("rank ", number, ' ', describeEnd(status),
                                   signal == SIGKILL ? ", perhaps for lack of memory" : "")));
  }
}

void FailureDetector::addCause(Outcome outcome) {
  if (!cause)
    cause = std::move(outcome);
}

bool FailureDetector::allEnded() const {
  return std::ranges::all_of(ranks, [](const auto &entry) { return entry.second.ended; });
}

bool FailureDetector::isTroubled() const {
  return cause || !reports.empty() || std::ranges::any_of(ranks, [&](const auto &entry) {
           const Rank &rank = entry.second;
           return rank.suspendedSince && Clock::now() - *rank.suspendedSince > timeout;
         });
}

std::set<int64_t> FailureDetector::silentRanks() const {
  std::set<int64_t> silent;
  for (const auto &[number, rank] : ranks)
    if (!rank.ended)
      silent.insert(number);
  for (const FailureReport &report : reports)
    silent.erase(report.rank);
  return silent;
}

bool FailureDetector::hasTimedOut() const {
  return !reports.empty() && reports[0].kind == MessageKind::TimedOut;
}

Clock::duration FailureDetector::patience() const {
  size_t silent = silentRanks().size();
  if (cause || silent == 0)
    return 0s;
  // A rank may wait for one that waits in turn. Each times out within a step of the others, and
  // what is left is the one that waits for nobody.
  if (hasTimedOut() && silent > 1)
    return std::clamp<Clock::duration>(timeout / 2, 2s, 60s);
  // A dead rank's connections close before its end can be seen, so its peers may complain first.
  return 500ms;
}

Outcome FailureDetector::verdict(const std::optional<std::string> &suspect) const {
  if (cause)
    return *cause;
  std::string first =
      reports.empty() ? "" : text("rank ", reports[0].rank, ": ", reports[0].message);
  for (const auto &[number, rank] : ranks)
    if (rank.suspendedSince)
      return Outcome::failure(text("rank ", number, " was stopped by a signal, and did not go on",
                                   first.empty() ? " within --timeout" : "\n  ", first));
  if (reports.empty())
    return Outcome::failure("a rank was stopped by a signal for longer than --timeout");
  if (suspect && reports[0].kind != MessageKind::BadInput)
    return Outcome::failure(text(*suspect, "\n  ", first));

  if (std::set<int64_t> silent = silentRanks(); hasTimedOut() && !silent.empty()) {
    std::vector<std::string> names;
    names.reserve(silent.size());
    for (int64_t number : silent)
      names.push_back(text("rank ", number));
    return Outcome::failure(text(join(names, ", "), names.size() == 1 ? " is" : " are",
                                 " stuck, and kept the others waiting past --timeout\n  ", first));
  }

  auto sameAsFirst = [&](const FailureReport &report) {
    return report.message == reports[0].message;
  };
  bool unanimous = std::ranges::count_if(reports, sameAsFirst) == std::ssize(ranks);
  // Rank 0 checks the input on behalf of all.
  if (reports[0].kind == MessageKind::BadInput)
    return Outcome::badInput(unanimous || reports[0].rank == 0 ? reports[0].message : first);
  return Outcome::failure(unanimous ? reports[0].message : first);
}

} // namespace acc::runtime
