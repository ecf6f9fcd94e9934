// acc-launch: starts a compiled program's ranks on this machine, and watches over them.
#include "Supervisor.h"
#include "acc/Program/Bundle.h"
#include "acc/Support/Error.h"
#include "acc/Support/Flags.h"
#include "acc/Support/Text.h"
#include "job/Process.h"

namespace fs = std::filesystem;

namespace acc::launch {

/// A bare name means a file here before one on the PATH, since that is where acc-compile puts it.
static fs::path findProgram(const std::string &name) {
  std::error_code missing;
  fs::path path =
      fs::exists(name, missing) ? fs::path(name) : runtime::findExecutable(name).value_or(name);
  program::Bundle(path).get(program::section::program);
  return path;
}

static JobRequest parseRequest(std::span<const std::string> words) {
  using Word = const std::string &;
  constexpr int64_t longestTimeout = 1'000'000;
  JobRequest request;
  FlagParser parser("acc-launch [flags] PROGRAM [program's flags]",
                    "Runs an executable made by acc-compile on all its ranks.\n"
                    "'acc-launch PROGRAM --help' lists the program's flags.");
  parser.add({{"-n", "--num_processes"},
              "N",
              "ranks to start; the global batch stays the same (default: as compiled)",
              [&](Word word) { request.ranks = parseInteger(word, 1, runtime::mostRanks); }});
  parser.add({{"--timeout"},
              "SECONDS",
              text("how long a rank may wait for another (default: ", request.timeout.count(), ')'),
              [&](Word word) {
                request.timeout = std::chrono::seconds(parseInteger(word, 1, longestTimeout));
              }});
  parser.add({{"--share-gpu"}, "", "allow more ranks than GPUs, for testing", [&](Word) {
                request.shareGpu = true;
              }});

  request.command = parser.parse(words, /*stopAtPositional=*/true);
  if (request.command.empty())
    throw InputError("no program to run; see --help");
  request.command[0] = findProgram(request.command[0]);
  return request;
}

} // namespace acc::launch

int main(int argc, char **argv) {
  return acc::runTool("acc-launch", [&] {
    std::vector<std::string> words(argv + 1, argv + argc);
    acc::launch::supervise(acc::launch::parseRequest(words));
    return 0;
  });
}
