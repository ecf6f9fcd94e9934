// A user's own passes in the pipeline.
#pragma once

#include "pipeline/Pipeline.h"

namespace acc {

/// Loads the plugins, and adds each of the options' `userPasses` to the end of its phase. Throws
/// InputError.
void addUserPasses(std::vector<Phase> &phases, const ProgramOptions &options);

} // namespace acc
