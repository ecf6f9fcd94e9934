// The programs that run a compiled model, one for each back end.
#pragma once

#include "acc/Support/Files.h"

namespace acc {

/// A runtime's first word may be this, and its second the executable whose program it runs.
inline constexpr const char *executableFlag = "--executable";

/// "acc-runtime-cpu" and so on.
inline std::string runtimeName(const std::string &target) {
  return "acc-runtime-" + (target == "tpu" ? "pjrt" : target);
}

/// The one among `tools` for that target, which may not exist. For CUDA, it is the one for the
/// libraries that PyTorch has brought, or else for the system's.
std::filesystem::path
runtimeFor(const std::string &target,
           const std::filesystem::path &tools = currentExecutable().parent_path());

/// Tells whether a file is still the same, without reading it. Empty if it is missing.
std::string stampOf(const std::filesystem::path &path);

} // namespace acc
