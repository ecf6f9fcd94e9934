#include "Script.h"

#include "ScriptJob.h"
#include "acc/Support/Error.h"
#include "acc/Support/Files.h"
#include "acc/Support/Python.h"
#include "acc/Support/Text.h"
#include "job/Process.h"

#include <fstream>

namespace fs = std::filesystem;

namespace acc::launch {

void ScriptRequest::declareFlags(FlagParser &parser) {
  auto forward = [&](const Flag &flag) {
    parser.add({flag.names, flag.value, flag.help, [this, flag](const std::string &word) {
                  if (flag.set)
                    flag.set(word);
                  flags.push_back(flag.value.empty() ? flag.names[0]
                                                     : text(flag.names[0], '=', word));
                }});
  };
  parser.group("For a Python script");
  parser.add({{"-m", "--module"}, "", "PROGRAM names a module, as in python -m", [this](auto &) {
                isModule = true;
              }});
  forward({{"--out"}, "DIR", "write metrics.jsonl there: a line for each optimizer.step()"});
  forward({{"--batch"},
           "KIND",
           "global: the devices divide the script's batch. per-device: each has one, as under "
           "Accelerate (default: global with -n, per-device with --num_processes)",
           [](const std::string &word) { parseChoice(word, {"global", "per-device"}); }});
  forward({{"--check"}, "", "compare the first step's loss and gradients with eager PyTorch"});
  forward({{"--profile"},
           "",
           "time the first calls, print the top kernels, and write trace.json for Perfetto into "
           "--out"});

  parser.group("For a Python script, as in acc-compile");
  FlagParser compilers("", "");
  declareSharedFlags(compilers, checkedOptions, checkedInspection);
  for (const Flag &flag : compilers.flags())
    if (!parser.knows(flag.names[0]))
      forward(flag);
}

bool isScript(const std::string &program) {
  if (program == "-" || program.ends_with(".py"))
    return true;
  std::error_code missing;
  std::string start(128, '\0');
  if (fs::is_regular_file(program, missing))
    std::ifstream(program).getline(start.data(), std::ssize(start));
  return start.starts_with("#!") && start.find("python") != std::string::npos;
}

/// The script's own packages are where the shell's `python` finds them, if that is in an active
/// environment.
static fs::path findPython() {
  std::string name = pythonWith("torch");
  std::optional<fs::path> found = runtime::findExecutable(name);
  if (!found)
    throw InputError(text("a script needs Python, and ", name,
                          " cannot be run; set ACC_PYTHON to an interpreter that has torch"));
  return *found;
}

static std::vector<std::string> commandOf(const JobRequest &job, const ScriptRequest &script) {
  const std::string &program = job.command.front();
  if (std::error_code missing; !script.isModule && program != "-" && !fs::exists(program, missing))
    throw InputError(text("cannot open ", program, ": no such file"));
  std::vector<std::string> words = pythonCommand(findPython(), "acc.script");
  words.push_back(text("--tools=", currentExecutable().parent_path().string()));
  words.push_back(text("--timeout=", job.timeout.count()));
  if (job.ranks > 0)
    words.push_back(text("--devices=", job.ranks));
  if (job.maxRestarts > 0)
    words.push_back(text("--max-restarts=", job.maxRestarts));
  if (job.shareGpu)
    words.emplace_back("--share-gpu");
  words.insert(words.end(), script.flags.begin(), script.flags.end());
  words.emplace_back(script.isModule ? "--module" : "--file");
  words.insert(words.end(), job.command.begin(), job.command.end());
  return words;
}

void runScript(const JobRequest &job, const ScriptRequest &script) {
  runScriptJob(job, [&](const JobRequest &placed) { return commandOf(placed, script); });
}

} // namespace acc::launch
