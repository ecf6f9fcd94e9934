// From a file of either kind to entries.
#pragma once

#include "Document.h"
#include "Entries.h"

namespace acc::config {

/// Returns whether the file is DeepSpeed's, which its keys show if the caller does not know.
/// Throws InputError.
bool addEntries(const std::vector<Leaf> &leaves, const std::string &file, Entries &entries,
                bool isDeepSpeeds);

/// "; did you mean ...?" for a key that acc does not know, or nothing.
std::string hintFor(const Entry &unknown);

} // namespace acc::config
