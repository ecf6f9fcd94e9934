// Running a compiled program.
#pragma once

#include "Options.h"

namespace acc::launch {

/// Starts this machine's ranks, watches over them, and returns the exit status.
int runProgram(JobRequest request);

} // namespace acc::launch
