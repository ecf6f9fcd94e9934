#include "Supervisor.h"

#include "acc/Support/Error.h"
#include "acc/Support/Flags.h"
#include "acc/Support/Text.h"
#include "job/Process.h"
#include "job/StoreServer.h"

#include <algorithm>
#include <csignal>
#include <iostream>
#include <sys/signalfd.h>
#include <sys/wait.h>

namespace acc::launch {
namespace {

using namespace std::chrono_literals;
using namespace runtime;
using Clock = std::chrono::steady_clock;

/// A dead rank's connections close before its end can be seen, so its peers may complain first.
/// After a complaint we wait this long for the true cause.
constexpr auto waitForCause = 500ms;
/// Between SIGTERM and SIGKILL.
constexpr auto waitForExit = 3s;
constexpr auto tick = 100ms;

sigset_t watchedSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (int number : {SIGINT, SIGTERM, SIGCHLD})
    sigaddset(&signals, number);
  return signals;
}

struct Rank {
  int64_t number = 0;
  pid_t process = 0;
  bool ended = false;
  std::optional<Clock::time_point> stoppedSince;
};

class Supervisor {
public:
  explicit Supervisor(JobRequest request) : request(std::move(request)) {
    std::signal(SIGCHLD, SIG_DFL); // If it came to us ignored, exit statuses would be discarded.
    sigset_t watched = watchedSignals();
    ::sigprocmask(SIG_BLOCK, &watched, nullptr);
    signals = Descriptor(::signalfd(-1, &watched, SFD_CLOEXEC | SFD_NONBLOCK));
    if (!signals)
      throw RunError(text("cannot watch for signals: ", systemError()));
  }

  /// Returns the signal that interrupted the job, or 0.
  int run() {
    startRank();
    while (!allEnded() && !interruption && !troubled()) {
      watch();
      if (std::optional<std::string> count = store.find(ranksKey)) {
        request.ranks = parseInteger(*count, 1, mostRanks);
        while (std::ssize(ranks) < request.ranks)
          startRank();
      }
    }
    if (death)
      watch(); // Ctrl-C kills the ranks too, and is then the cause.
    watchUntil(waitForCause, [&] {
      return !troubled() || interruption || death || store.failures().size() >= ranks.size();
    });
    if (!interruption && troubled())
      throwCause();
    return interruption;
  }

  void endRanks() {
    bool anyLeft = !allEnded();
    signalRanks(SIGTERM);
    signalRanks(SIGCONT);
    watchUntil(waitForExit, [&] { return allEnded(); });
    signalRanks(SIGKILL);
    for (const Rank &rank : ranks)
      if (!rank.ended)
        waitForProcess(rank.process);
    if (anyLeft && ::isatty(STDERR_FILENO))
      std::cerr << "\r\033[K"; // Rank 0 may have left a progress bar.
  }

private:
  void startRank() {
    int64_t number = std::ssize(ranks);
    pid_t process =
        startProcess(request.command, {{variable::rank, text(number)},
                                       {variable::ranks, text(request.ranks)},
                                       {variable::port, text(store.port())},
                                       {variable::token, store.token()},
                                       {variable::timeout, text(request.timeout.count())},
                                       {variable::shareGpu, text(request.shareGpu)}});
    ranks.push_back({number, process});
  }

  void signalRanks(int number) const {
    for (const Rank &rank : ranks)
      if (!rank.ended)
        ::kill(rank.process, number);
  }

  /// Waits briefly for news of any kind, and takes it in.
  void watch() {
    store.serve(tick, signals.get());
    for (signalfd_siginfo info{}; ::read(signals.get(), &info, sizeof info) > 0;)
      if (info.ssi_signo != SIGCHLD)
        interruption = static_cast<int>(info.ssi_signo);
    for (Rank &rank : ranks)
      update(rank);
  }

  void watchUntil(Clock::duration patience, const std::function<bool()> &done) {
    for (auto deadline = Clock::now() + patience; !done() && Clock::now() < deadline;)
      watch();
  }

  void update(Rank &rank) {
    int status = 0;
    if (rank.ended || ::waitpid(rank.process, &status, WNOHANG | WUNTRACED | WCONTINUED) <= 0)
      return;
    rank.stoppedSince = WIFSTOPPED(status) ? std::optional(Clock::now()) : std::nullopt;
    rank.ended = WIFEXITED(status) || WIFSIGNALED(status);
    if (!rank.ended || status == 0 || death)
      return;
    death = text("rank ", rank.number, ' ', describeEnd(status));
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)
      *death += ", perhaps for lack of memory";
  }

  bool allEnded() const { return std::ranges::all_of(ranks, &Rank::ended); }

  bool troubled() const {
    return death || !store.failures().empty() || std::ranges::any_of(ranks, [&](const Rank &rank) {
             return rank.stoppedSince && Clock::now() - *rank.stoppedSince > request.timeout;
           });
  }

  /// A rank that died or stopped comes before the complaints of its peers.
  [[noreturn]] void throwCause() const {
    if (death)
      throw RunError(*death);
    const std::vector<FailureReport> &reports = store.failures();
    std::string first =
        reports.empty() ? "" : text("rank ", reports[0].rank, ": ", reports[0].message);
    for (const Rank &rank : ranks)
      if (rank.stoppedSince)
        throw RunError(text("rank ", rank.number, " was stopped by a signal, and did not go on",
                            first.empty() ? " within --timeout" : "\n  ", first));

    auto sameAsFirst = [&](const FailureReport &report) {
      return report.message == reports[0].message;
    };
    bool unanimous = std::ranges::count_if(reports, sameAsFirst) == std::ssize(ranks);
    const std::string &cause = unanimous ? reports[0].message : first;
    if (reports[0].badInput)
      throw InputError(cause);
    throw RunError(cause);
  }

  JobRequest request;
  StoreServer store;
  Descriptor signals;
  std::vector<Rank> ranks;
  /// How the first rank to end badly did so.
  std::optional<std::string> death;
  int interruption = 0;
};

} // namespace

void supervise(const JobRequest &request) {
  Supervisor supervisor(request);
  int interruption = 0;
  try {
    interruption = supervisor.run();
  } catch (...) {
    supervisor.endRanks();
    throw;
  }
  supervisor.endRanks();
  if (interruption == 0)
    return;

  // Dying of the signal tells a calling shell to stop its script too.
  std::cerr << text("acc-launch: ended the job on ", signalName(interruption), '\n');
  sigset_t watched = watchedSignals();
  std::signal(interruption, SIG_DFL);
  ::sigprocmask(SIG_UNBLOCK, &watched, nullptr);
  std::raise(interruption);
  throw RunError("interrupted"); // Process 1, as in a container, is immune to its own signals.
}

} // namespace acc::launch
