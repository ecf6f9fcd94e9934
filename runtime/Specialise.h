// Getting the program for another count of ranks, or other sizes, than it was compiled for.
#pragma once

#include "acc/Program/Bundle.h"
#include "data/Dataset.h"

namespace acc::runtime {

/// Returns the program from the cache, where acc-compile puts it if it is not there yet. Throws
/// InputError, with the command that would make it, if that fails.
program::Program specialise(const program::Bundle &bundle, const std::filesystem::path &executable,
                            int64_t devices, const Dims &dims);

} // namespace acc::runtime
