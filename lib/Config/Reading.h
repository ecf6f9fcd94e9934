// From a file of either kind to entries.
#pragma once

#include "Entries.h"

#include <filesystem>

namespace acc::config {

/// Returns whether the file is DeepSpeed's, which its keys show if the caller does not know.
/// Throws InputError.
bool readFile(const std::filesystem::path &path, Entries &entries, bool isDeepSpeeds = false);

/// "; did you mean ...?" for a key that acc does not know, or nothing.
std::string hintFor(const Entry &unknown);

} // namespace acc::config
