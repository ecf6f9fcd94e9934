// The ranks' profiles as one file for Perfetto, in Chrome's trace event format.
#pragma once

#include "Agenda.h"
#include "Profile.h"
#include "job/Job.h"

#include <filesystem>

namespace acc::runtime {

/// A process for each rank, with a lane each for its steps, its compute and its communication. All
/// ranks call this together.
void writeTrace(const Profile &profile, const Agenda &agenda, Job &job,
                const std::filesystem::path &path);

} // namespace acc::runtime
