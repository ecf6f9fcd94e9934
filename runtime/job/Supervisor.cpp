#include "job/Supervisor.h"

#include "acc/Support/Error.h"
#include "acc/Support/Flags.h"
#include "acc/Support/Text.h"
#include "job/Children.h"
#include "job/FailureDetector.h"
#include "job/Follower.h"
#include "job/Leader.h"

#include <csignal>
#include <sys/resource.h>

namespace acc::runtime {
namespace {

/// One attempt at a job, as its leader sees it.
class Supervisor {
public:
  explicit Supervisor(Leader &leader)
      : leader(leader), request(leader.request), host(leader.followers.address()), store(host),
        detector(request.timeout, store.failures()), ranks(request.ranks) {
    std::vector<int64_t> machines = leader.followers.machines();
    if (std::ranges::max(machines) > 0)
      for (int64_t rank = 0; rank < ranks; ++rank)
        machineOf.push_back(machines[launcherOf(rank)]);
  }

  Outcome run() {
    start(0);
    while (!detector.allEnded() && !interrupted && !detector.isTroubled()) {
      watch(tick);
      if (!stopping && !detector.isTroubled())
        startThoseDue();
    }
    // A signal to all processes kills the ranks too, and is then the cause.
    watch(detector.wasTerminated() ? tick : tick / 100);
    for (Clock::time_point since = Clock::now();
         !interrupted && detector.isTroubled() && Clock::now() - since < detector.patience();)
      watch(tick);

    if (interrupted)
      return Outcome::interruption(SIGINT);
    // A rank with nothing to save just dies of SIGTERM.
    if (detector.isTroubled() ? stopping && detector.wasTerminated() : detector.hasStopped())
      return Outcome::interruption(SIGTERM);
    if (!detector.isTroubled())
      return {};
    Outcome verdict = detector.verdict(leader.followers.suspect());
    verdict.mayRestart = verdict.mayRestart && !stopping;
    return verdict;
  }

private:
  int64_t launcherOf(int64_t rank) const {
    return request.machines == 1 ? 0 : rank / (ranks / request.machines);
  }

  void startThoseDue() {
    std::optional<std::string> count = store.find(ranksKey);
    if (!count || allStarted)
      return;
    ranks = parseInteger(*count, 1, mostRanks);
    allStarted = true;
    for (int64_t rank = 1; rank < ranks; ++rank) {
      int64_t first =
          machineOf.empty() ? 0 : std::ranges::find(machineOf, machineOf[rank]) - machineOf.begin();
      if (first != 0 && first != rank && !store.find(readyKey(first)))
        allStarted = false;
      else if (!detector.hasStarted(rank))
        start(rank);
    }
  }

  void start(int64_t rank) {
    std::string machines;
    for (int64_t machine : machineOf)
      machines += text(machines.empty() ? "" : ",", machine);
    const std::map<std::string, std::string> variables{
        {variable::rank, text(rank)},
        {variable::ranks, text(ranks)},
        {variable::host, host},
        {variable::port, text(store.port())},
        {variable::token, store.token()},
        {variable::timeout, text(request.timeout.count())},
        {variable::shareGpu, text(request.shareGpu)},
        {variable::externalLauncher, text(!leader.rendezvous.site.empty())},
        {variable::machineOf, machines},
        {variable::restarts, text(leader.restarts)}};
    detector.addStart(rank);
    if (launcherOf(rank) == 0)
      return children.start(rank, request.command, variables);

    int64_t number = leader.newNumber();
    remoteRanks[number] = rank;
    Note order(verb::start, {text(number), ""});
    for (const auto &[name, value] : variables)
      order.words.insert(order.words.end(), {name, value});
    leader.followers.tell(launcherOf(rank), order);
  }

  /// Waits briefly for news of any kind, and takes it in.
  void watch(std::chrono::milliseconds patience) {
    store.serve(patience, leader.watched());
    for (auto [signal, isFromTerminal] : leader.signals.take())
      handle(signal);
    if (store.find(stopKey))
      handle(SIGTERM);
    for (auto [rank, status] : children.changes())
      detector.addChange(rank, status);
    for (const auto &[launcher, note] : leader.followers.listen())
      handle(note);
    if (std::optional<std::string> loss = leader.followers.takeLoss())
      detector.addCause(Outcome::failure(*loss));
  }

  void handle(const Note &note) {
    if (note.verb == verb::signal)
      return handle(static_cast<int>(note.number(0)));
    auto rank = remoteRanks.find(note.number(0));
    if (rank == remoteRanks.end())
      return;
    if (note.verb == verb::change)
      detector.addChange(rank->second, static_cast<int>(note.number(1)));
    else if (note.verb == verb::unstarted)
      detector.addCause(Outcome::badInput(text("rank ", rank->second, ": ", note.words.at(1))));
  }

  void handle(int signal) {
    if (signal == SIGINT) {
      interrupted = true;
    } else if (!std::exchange(stopping, true)) {
      children.signal(SIGTERM);
      leader.followers.tellAll({verb::stop});
    }
  }

  Leader &leader;
  const JobRequest &request;
  std::string host;
  StoreServer store;
  FailureDetector detector;
  Children children;
  /// 0 until rank 0 has said.
  int64_t ranks;
  std::vector<int64_t> machineOf;
  /// By the number of the follower's process.
  std::map<int64_t, int64_t> remoteRanks;
  bool allStarted = false;
  bool stopping = false;
  bool interrupted = false;
};

/// Each rank of the job has up to three connections to the leader.
void allowManyConnections() {
  if (rlimit limit{}; ::getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = std::clamp<rlim_t>(8 * mostRanks, limit.rlim_cur, limit.rlim_max);
    ::setrlimit(RLIMIT_NOFILE, &limit);
  }
}

} // namespace

int supervise(const JobRequest &request, const Rendezvous &rendezvous, Signals &signals) {
  // Slurm sends SIGTERM to every process. A script may then want to save, and needs its ranks.
  if (request.isServing())
    signals.ignoreTermination();
  if (request.machine > 0)
    return conclude(
        follow(request, rendezvous, signals, [&](const auto &) { return request.command; }));
  allowManyConnections();
  Outcome outcome = Leader(request, rendezvous, signals).run([](Leader &leader) {
    return Supervisor(leader).run();
  });
  return conclude(outcome);
}

int conclude(const Outcome &outcome) {
  if (outcome.signal != 0)
    dieOf(outcome.signal);
  return outcome.status;
}

} // namespace acc::runtime
