// acc-launch: starts a compiled program's ranks on this machine and watches over them, or runs a
// script that will.
#include "Script.h"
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
  return fs::exists(name, missing) ? fs::path(name) : runtime::findExecutable(name).value_or(name);
}

static JobRequest parseRequest(std::span<const std::string> words, ScriptRequest &script) {
  using Word = const std::string &;
  constexpr int64_t longestTimeout = 1'000'000;
  JobRequest request;
  FlagParser parser("acc-launch [flags] PROGRAM [program's flags]",
                    "Runs an executable made by acc-compile, or a PyTorch script, on all ranks.\n"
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
  script.declareFlags(parser);

  request.command = parser.parse(words, /*stopAtPositional=*/true);
  if (request.command.empty())
    throw InputError("no program to run; see --help");
  return request;
}

static void launch(std::span<const std::string> words) {
  ScriptRequest script;
  JobRequest request = parseRequest(words, script);
  if (script.isModule || isScript(request.command[0]))
    runScript(request, script);
  if (!script.flags.empty())
    throw InputError(text(script.flags.front(), " is for a Python script. For an executable, give ",
                          "the compiler's flags to acc-compile, and the program's after its name"));
  request.command[0] = findProgram(request.command[0]);
  // A script's ranks are the bare runtime.
  if (request.command.size() < 2 || request.command[1] != runtime::serveFlag)
    program::Bundle(request.command[0]).get(program::section::program);
  supervise(request);
}

} // namespace acc::launch

int main(int argc, char **argv) {
  return acc::runTool("acc-launch", [&] {
    std::vector<std::string> words(argv + 1, argv + argc);
    acc::launch::launch(words);
    return 0;
  });
}
