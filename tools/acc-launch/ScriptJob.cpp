#include "ScriptJob.h"

#include "acc/Support/Environment.h"
#include "acc/Support/Error.h"
#include "acc/Support/Files.h"
#include "acc/Support/Flags.h"
#include "acc/Support/Text.h"
#include "job/Children.h"
#include "job/ExternalLauncher.h"
#include "job/Follower.h"
#include "job/Leader.h"
#include "job/StoreClient.h"
#include "job/StoreServer.h"
#include "job/Supervisor.h"

#include <csignal>
#include <cstdlib>
#include <iostream>
#include <sys/mman.h>
#include <sys/wait.h>

namespace fs = std::filesystem;

namespace acc::launch {
namespace {

using namespace runtime;

// For the script, and so for the inner launcher of machine 0.
constexpr const char *machinesVariable = "ACC_NUM_MACHINES";
/// Under srun and its kin, a machine may have several.
constexpr const char *launchersVariable = "ACC_NUM_LAUNCHERS";
/// The port and token of the outer launcher's table.
constexpr const char *outerVariable = "ACC_OUTER_LAUNCHER";

/// The inner launcher of machine 0 sets it to its runtime's name, and then what the others find in
/// `variable::innerJob`: port, token, ranks, timeout, and whether GPUs may be shared.
constexpr const char *callKey = "script/ranks";

std::string fingerprintOf(const JobRequest &request) {
  return "script " + fs::path(request.command[0]).filename().string().substr(0, 200);
}

/// One run of the script.
class ScriptRun {
public:
  ScriptRun(Leader &leader, const std::vector<std::string> &command) : leader(leader) {
    std::map<std::string, std::string> variables{{variable::restarts, text(leader.restarts)}};
    if (leader.request.machines > 1) {
      variables[machinesVariable] = text(std::ranges::max(leader.followers.machines()) + 1);
      variables[launchersVariable] = text(leader.request.machines);
      variables[variable::mainAddress] = leader.followers.address();
      variables[outerVariable] = text(store.port(), ' ', store.token());
    }
    script.start(0, command, variables);
  }

  Outcome run() {
    for (;;) {
      store.serve(tick, leader.watched());
      for (auto [signal, isFromTerminal] : leader.signals.take())
        pass(signal, isFromTerminal);
      for (const auto &[launcher, note] : leader.followers.listen()) {
        if (note.verb == verb::signal)
          pass(static_cast<int>(note.number(0)), false);
        else if (note.verb == verb::unstarted)
          return Outcome::badInput(text("machine ", launcher, ": ", note.words.at(1)));
      }
      for (auto [number, status] : script.changes())
        if (WIFEXITED(status) || WIFSIGNALED(status))
          return outcomeOf(status);
      if (std::optional<std::string> loss = leader.followers.takeLoss(); loss && !wasSignalled) {
        if (leader.request.maxRestarts == 0) {
          script.signal(SIGKILL); // As the loss of its own machine would have ended it.
          return Outcome::failure(*loss);
        }
        std::cerr << text("acc-launch: ", *loss, "; the script waits for it to come back\n");
        lastCall.clear();
      }
      if (std::optional<std::string> call = store.find(callKey);
          call && *call != lastCall && leader.followers.absent().empty())
        startInnerLaunchers(lastCall = *call);
    }
  }

private:
  void pass(int signal, bool hasArrived) {
    wasSignalled = true;
    if (!hasArrived)
      script.signal(signal);
  }

  void startInnerLaunchers(const std::string &call) {
    size_t space = call.find(' ');
    leader.followers.tellAll(
        {verb::start,
         {text(leader.newNumber()), call.substr(0, space), variable::innerJob,
          call.substr(space + 1), variable::mainAddress, leader.followers.address()}});
  }

  Outcome outcomeOf(int status) const {
    int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    int exit = signal != 0 ? 128 + signal : WEXITSTATUS(status);
    bool wasEnded = wasSignalled || exit == 128 + SIGINT || exit == exitStopped;
    return {.status = exit,
            .message = exit == 0 ? "" : "the script " + describeEnd(status),
            .signal = signal == SIGINT ? signal : 0,
            .mayRestart = exit != 0 && exit != exitInputError && !wasEnded};
  }

  Leader &leader;
  StoreServer store;
  Children script;
  std::string lastCall;
  bool wasSignalled = false;
};

[[noreturn]] void lead(const JobRequest &request, const Rendezvous &rendezvous, Signals &signals,
                       const std::vector<std::string> &command) {
  Outcome outcome = Leader(request, rendezvous, signals).run([&](Leader &leader) {
    return ScriptRun(leader, command).run();
  });
  std::exit(conclude(outcome));
}

[[noreturn]] void attend(const JobRequest &request, const Rendezvous &rendezvous,
                         Signals &signals) {
  auto commandFor = [&](const std::string &runtime) -> std::vector<std::string> {
    fs::path path = currentExecutable().parent_path() / runtime;
    if (!runtime.starts_with("acc-runtime-") || path.filename() != runtime || !fs::exists(path))
      throw InputError(text("the script needs ", path.string(), ", which is missing"));
    return {currentExecutable(),
            text("--num_machines=", request.machines),
            text("--machine_rank=", request.machine),
            "--main_process_ip=" + request.mainHost,
            path,
            serveFlag};
  };
  std::exit(conclude(follow(request, rendezvous, signals, commandFor)));
}

} // namespace

void runScriptJob(JobRequest request, const CommandOfScript &commandFor) {
  std::optional<ExternalLauncher> external =
      request.machines == 1 ? ExternalLauncher::find() : std::nullopt;
  if (external && external->processes() == 1)
    external.reset();
  if (!external && request.machines == 1 && request.maxRestarts == 0 &&
      request.mainPort.value_or(0) == 0)
    replaceProcess(commandFor(request));
  if (request.maxRestarts > 0 && request.command[0] == "-")
    throw InputError("--max_restarts: a script on standard input cannot be read again");

  // The ranks inherit it, one set after the other.
  ::setenv(variable::snapshots, text(::memfd_create("acc-snapshots", 0)).c_str(), /*replace=*/1);
  Signals signals;
  Rendezvous rendezvous = rendezvousFor(request, fingerprintOf(request));
  if (external) {
    if (request.ranks == 0 && !external->hasOneOnEachMachine())
      request.ranks = external->processes();
    rendezvous = external->place(request, fingerprintOf(request), fs::current_path());
    if (request.ranks % request.machines != 0)
      throw InputError(text(request.ranks, " ranks cannot be divided among the ", request.machines,
                            " processes that were started for them"));
    external->endWithLauncher(signals);
    ::setenv(variable::externalLauncher, "1", /*replace=*/1);
  }
  if (request.machine > 0)
    attend(request, rendezvous, signals);
  lead(request, rendezvous, signals, commandFor(request));
}

Rendezvous joinScript(JobRequest &request) {
  std::string runtime = fs::path(request.command[0]).filename();
  Rendezvous rendezvous = rendezvousFor(request, runtime);
  Invitation &invitation = rendezvous.invitation;
  std::optional<std::string> outer = environment(outerVariable);
  std::optional<std::string> inner = environment(variable::innerJob);
  if (!outer && !inner)
    return rendezvous;
  rendezvous.secretFiles.clear();
  if (environment(variable::externalLauncher) == "1")
    rendezvous.site = describeSite();
  invitation.endpoint.host = environment(variable::mainAddress).value_or(loopback);

  if (inner) {
    int64_t seconds = 0;
    std::istringstream(*inner) >> invitation.endpoint.port >> invitation.token >> request.ranks >>
        seconds >> request.shareGpu;
    rendezvous.patience = request.timeout = std::chrono::seconds(seconds);
    rendezvous.isQuiet = true;
    return rendezvous;
  }

  request.machines = parseInteger(environment(launchersVariable).value_or(""), 2, mostRanks);
  requireEvenShares(request);
  invitation.token = newToken();
  rendezvous.publish = [&request, runtime, outer](const std::optional<Invitation> &current) {
    if (!current)
      return;
    uint16_t port = 0;
    std::string token;
    std::istringstream(*outer) >> port >> token;
    StoreClient(port, token, 0, request.timeout)
        .set(callKey, text(runtime, ' ', current->endpoint.port, ' ', current->token, ' ',
                           request.ranks, ' ', request.timeout.count(), ' ', request.shareGpu));
  };
  return rendezvous;
}

} // namespace acc::launch
