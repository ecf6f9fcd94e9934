// Folders that ranks on all machines write to.
#pragma once

#include "job/Job.h"

#include <filesystem>

namespace acc::runtime {

/// Whether a file exists that another machine may just have made.
bool appears(const std::filesystem::path &path);

/// All ranks call this together. Rank 0 throws InputError, naming the flag, unless every machine
/// sees what it writes to the folder.
void requireShared(Job &job, const std::filesystem::path &folder, std::string_view flag);

} // namespace acc::runtime
