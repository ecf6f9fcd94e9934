// Getting the program for other ranks, sizes or devices than it was compiled for.
#pragma once

#include "acc/Program/Bundle.h"
#include "acc/Support/Error.h"
#include "data/Dataset.h"

namespace acc::runtime {

class NoCompiler : public InputError {
public:
  using InputError::InputError;
};

/// The executable's program, which is compiled again if it is of another build.
program::Program programOf(const program::Bundle &bundle, const std::filesystem::path &executable);

/// Returns the program from the cache, where acc-compile puts it if it is not there yet. `flags`
/// are further ones for acc-compile. Throws InputError, with the command that would make it, if
/// that fails.
program::Program specialise(const program::Bundle &bundle, const std::filesystem::path &executable,
                            int64_t devices, const Dims &dims, std::span<const std::string> flags);

} // namespace acc::runtime
