// Running a Python script, whose process then starts and drives the ranks.
#pragma once

#include "Options.h"

#include "acc/Config/ProgramOptions.h"

namespace acc::launch {

/// The flags that only a script takes, as `python -m acc.script` takes them.
struct ScriptRequest {
  std::vector<std::string> flags;
  bool isModule = false;

  void declareFlags(FlagParser &parser);

private:
  /// Only so that a bad value is refused before Python starts.
  ProgramOptions checkedOptions;
  Inspection checkedInspection;
};

/// Whether the program is Python source, as told by its name or its first line.
bool isScript(const std::string &program);

/// The script gets this process's input and signals, and gives it its exit status.
[[noreturn]] void runScript(const JobRequest &job, const ScriptRequest &script);

} // namespace acc::launch
