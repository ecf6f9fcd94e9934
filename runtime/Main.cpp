// The main of every compiled executable: one rank of a job.
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"
#include "job/ExternalLauncher.h"
#include "job/Signals.h"
#include "serve/Serve.h"
#include "train/Run.h"

#include <iostream>

namespace fs = std::filesystem;

namespace acc::runtime {

static int runUnder(const ExternalLauncher &launcher, const std::vector<std::string> &words) {
  Invocation invocation(currentExecutable(), words);
  std::vector<std::string> command{invocation.executable};
  command.insert(command.end(), words.begin(), words.end());
  const Options &options = invocation.options;
  return launcher.run(command, std::string(invocation.bundle->get(program::section::fingerprint)),
                      options.out.empty() ? fs::absolute(*options.predict).parent_path()
                                          : options.out);
}

static int runRank(const std::vector<std::string> &words) {
  if (words == std::vector<std::string>{"--libraries"}) { // For acc-config env.
    std::cout << text("ready, with ", describeLibraries(), '\n');
    return 0;
  }
  bool serves = !words.empty() && words.front() == serveFlag;
  if (!serves && !isLaunched())
    if (std::optional<ExternalLauncher> launcher = ExternalLauncher::find())
      return runUnder(*launcher, words);
  divertSignalsToIdleThread();
  Job job;
  int status = 0;
  job.reportingFailure([&] {
    if (serves)
      serve(job, std::span(words).subspan(1));
    else if (words.size() > 1 && words.front() == executableFlag)
      status = runProgram(job, Invocation(words[1], {words.begin() + 2, words.end()}));
    else
      status = runProgram(job, Invocation(currentExecutable(), words));
  });
  return status;
}

} // namespace acc::runtime

int main(int argc, char **argv) {
  return acc::runTool(fs::path(argv[0]).filename().string(),
                      [&] { return acc::runtime::runRank({argv + 1, argv + argc}); });
}
