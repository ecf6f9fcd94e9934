#include "Program.h"

#include "ScriptJob.h"
#include "acc/Program/Bundle.h"
#include "acc/Program/Program.h"
#include "job/Process.h"
#include "job/Supervisor.h"

namespace fs = std::filesystem;

namespace acc::launch {

fs::path findProgram(const std::string &name) {
  std::error_code missing;
  return fs::exists(name, missing) ? fs::path(name) : runtime::findExecutable(name).value_or(name);
}

static runtime::Meeting meetingOfExecutable(JobRequest &request) {
  program::Bundle bundle(request.command[0]);
  std::string_view compiled = bundle.get(program::section::program);
  if (request.machines > 1 && request.ranks == 0) {
    request.ranks = program::deserialize(compiled).devices();
    requireEvenShares(request);
  }
  return runtime::meetingFor(request,
                             std::string(bundle.find(program::section::fingerprint).value_or("")));
}

int runProgram(JobRequest request) {
  request.command[0] = findProgram(request.command[0]);
  runtime::Meeting meeting =
      request.isServing() ? joinScript(request) : meetingOfExecutable(request);
  runtime::Signals signals;
  return runtime::supervise(request, meeting, signals);
}

} // namespace acc::launch
