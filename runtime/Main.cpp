// The main of every runtime: one rank of a job.
#include "acc/Support/Error.h"
#include "acc/Support/Runtimes.h"
#include "acc/Support/Text.h"
#include "job/ExternalLauncher.h"
#include "job/Signals.h"
#include "serve/Serve.h"
#include "train/Run.h"

#include <iostream>
#include <sys/prctl.h>

namespace fs = std::filesystem;

namespace acc::runtime {

static int runUnder(const ExternalLauncher &launcher, const Invocation &invocation) {
  std::vector<std::string> command{currentExecutable(), executableFlag, invocation.executable};
  command.insert(command.end(), invocation.words.begin(), invocation.words.end());
  const Options &options = invocation.options;
  return launcher.run(command, std::string(invocation.bundle->get(program::section::fingerprint)),
                      options.out.empty() ? fs::absolute(*options.predict).parent_path()
                                          : options.out);
}

static int runRank(const std::function<int(Job &)> &work) {
  divertSignalsToIdleThread();
  Job job;
  int status = 0;
  job.reportingFailure([&] {
    loadLibraries();
    status = work(job);
  });
  return status;
}

static int runExecutable(const fs::path &executable, const std::vector<std::string> &words) {
  ::prctl(PR_SET_NAME, executable.filename().c_str()); // For ps and top.
  if (!isLaunched())
    if (std::optional<ExternalLauncher> launcher = ExternalLauncher::find())
      return runUnder(*launcher, Invocation(executable, words));
  return runRank([&](Job &job) { return runProgram(job, Invocation(executable, words)); });
}

static int runAlone(const std::vector<std::string> &words) {
  if (words == std::vector<std::string>{"--libraries"}) { // For acc-config env.
    loadLibraries();
    std::cout << text("ready, with ", describeLibraries(), '\n');
    return 0;
  }
  if (words.empty() || words.front() != serveFlag)
    throw InputError("this program is for acc-launch, and for the executables of acc-compile");
  return runRank([&](Job &job) {
    serve(job, std::span(words).subspan(1));
    return 0;
  });
}

} // namespace acc::runtime

int main(int argc, char **argv) {
  bool hasExecutable = argc > 2 && std::string_view(argv[1]) == acc::executableFlag;
  return acc::runTool(fs::path(argv[hasExecutable ? 2 : 0]).filename().string(), [&] {
    return hasExecutable
               ? acc::runtime::runExecutable(fs::absolute(argv[2]), {argv + 3, argv + argc})
               : acc::runtime::runAlone({argv + 1, argv + argc});
  });
}
