// The ranks' profiles as one file for Perfetto, in Chrome's trace event format.
#pragma once

#include "job/Job.h"
#include "observe/Profile.h"

#include <filesystem>

namespace acc::runtime {

using FunctionNames = std::map<const program::Function *, std::string>;

/// One rank's events, each after a comma.
std::string traceEvents(const Profile &profile, const FunctionNames &names, int64_t rank);

/// A process for each rank, with a lane each for its steps, its compute and its communication. All
/// ranks call this together.
void writeTrace(const Profile &profile, const FunctionNames &names, Job &job,
                const std::filesystem::path &path);

} // namespace acc::runtime
