// What CUDA's libraries may take beside the arena. The compiler plans for it, and the runtime holds
// them to it.
#pragma once

#include <cstdint>

namespace acc::program {

/// What NVIDIA recommends for Hopper and later.
inline constexpr int64_t matmulWorkspaceBytes = 32 << 20;
inline constexpr int64_t convolutionWorkspaceBytes = 320 << 20;

} // namespace acc::program
