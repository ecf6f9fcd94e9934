#include "Program.h"

#include "Supervisor.h"
#include "acc/Program/Bundle.h"
#include "job/Process.h"

namespace fs = std::filesystem;

namespace acc::launch {

/// A bare name means a file here before one on the PATH, since that is where acc-compile puts it.
static fs::path findProgram(const std::string &name) {
  std::error_code missing;
  return fs::exists(name, missing) ? fs::path(name) : runtime::findExecutable(name).value_or(name);
}

int runProgram(JobRequest request) {
  request.command[0] = findProgram(request.command[0]);
  // A script's ranks are the bare runtime.
  if (request.command.size() < 2 || request.command[1] != runtime::serveFlag)
    program::Bundle(request.command[0]).get(program::section::program);
  supervise(request);
  return 0;
}

} // namespace acc::launch
