#include "Program.h"

#include "ScriptJob.h"
#include "acc/Program/Bundle.h"
#include "acc/Support/Flags.h"
#include "acc/Support/Runtimes.h"
#include "acc/Support/Text.h"
#include "job/Process.h"
#include "job/Protocol.h"
#include "job/Supervisor.h"

namespace fs = std::filesystem;

namespace acc::launch {

fs::path findProgram(const std::string &name) {
  std::error_code missing;
  return fs::exists(name, missing) ? fs::path(name) : runtime::findExecutable(name).value_or(name);
}

static runtime::Rendezvous rendezvousOfExecutable(JobRequest &request) {
  program::Bundle bundle(request.command[0]);
  if (request.machines > 1 && request.ranks == 0) {
    request.ranks = parseInteger(bundle.compiledWith("--devices"), 1);
    requireEvenShares(request);
  }
  fs::path own = runtimeFor(bundle.compiledWith("--target"));
  if (!fs::exists(own))
    throw InputError(text(request.command[0], " needs ", own.string(), ", which is missing"));
  request.command.insert(request.command.begin(), {own, executableFlag});
  return runtime::rendezvousFor(request, std::string(bundle.get(program::section::fingerprint)));
}

int runProgram(JobRequest request) {
  request.command[0] = findProgram(request.command[0]);
  runtime::Rendezvous rendezvous =
      request.isServing() ? joinScript(request) : rendezvousOfExecutable(request);
  runtime::Signals signals;
  return runtime::supervise(request, rendezvous, signals);
}

} // namespace acc::launch
