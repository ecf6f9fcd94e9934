// acc-launch: starts a compiled program's ranks and watches over them, or runs a script that will.
#include "Configure.h"
#include "Options.h"
#include "Program.h"
#include "Script.h"
#include "acc/Support/Error.h"
#include "acc/Support/Flags.h"
#include "acc/Support/Text.h"

namespace acc::launch {

static JobRequest parseRequest(std::span<const std::string> words, ScriptRequest &script) {
  JobRequest request;
  FlagParser parser("acc-launch [flags] PROGRAM [program's flags]",
                    "Runs an executable made by acc-compile, or a PyTorch script, on all ranks.\n"
                    "'acc-launch PROGRAM --help' lists the program's flags.");
  declareJobFlags(parser, request);
  script.declareFlags(parser);
  config::Config config;
  config.declareFlags(parser);

  request.command = parser.parse(words, /*stopAtPositional=*/true);
  if (request.command.empty())
    throw InputError("no program to run; see --help");
  configure(config, parser, request, script);
  return request;
}

static std::string findOut(std::span<const std::string> words) {
  std::string out;
  for (size_t index = 0; index < words.size(); ++index)
    if (words[index].starts_with("--out="))
      out = words[index].substr(words[index].find('=') + 1);
    else if (words[index] == "--out" && index + 1 < words.size())
      out = words[index + 1];
  return out;
}

static int launch(std::span<const std::string> words) {
  ScriptRequest script;
  JobRequest request = parseRequest(words, script);
  settleJobFlags(request);
  bool runsScript = script.isModule || isScript(request.command[0]);
  request.out = findOut(runsScript ? script.flags : request.command);
  if (runsScript)
    runScript(request, script);
  if (!script.flags.empty())
    throw InputError(text(script.flags.front(), " is for a Python script. For an executable, give ",
                          "the compiler's flags to acc-compile, and the program's after its name"));
  return runProgram(request);
}

} // namespace acc::launch

int main(int argc, char **argv) {
  return acc::runTool("acc-launch", [&] {
    std::vector<std::string> words(argv + 1, argv + argc);
    return acc::launch::launch(words);
  });
}
