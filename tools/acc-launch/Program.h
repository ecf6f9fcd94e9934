// Running a compiled program.
#pragma once

#include "Options.h"

#include <filesystem>

namespace acc::launch {

/// A bare name means a file here before one on the PATH, since that is where acc-compile puts it.
std::filesystem::path findProgram(const std::string &name);

/// Starts this machine's ranks, watches over them, and returns the exit status.
int runProgram(JobRequest request);

} // namespace acc::launch
