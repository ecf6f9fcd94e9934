// What CUDA's libraries may take beside the arena. The compiler plans for it, and the runtime holds
// them to it.
#pragma once

#include "acc/Program/Instructions.h"

namespace acc::program {

/// What NVIDIA recommends for Hopper and later.
inline constexpr int64_t matmulWorkspaceBytes = 32 << 20;
inline constexpr int64_t convolutionWorkspaceBytes = 320 << 20;

/// cuDNN's deterministic backward pass stores the gradient of every score, so larger attention runs
/// in pieces. One of this size still fills a GPU.
inline constexpr int64_t mostScoreBytes = 1 << 30;

/// Calls that together do the work of `whole`. Each has whole rows, or key heads of one row.
std::vector<Attention> splitAttention(const Attention &whole, int64_t scoreBytes = mostScoreBytes);

/// A bound on what the backward pass of a piece takes. Only the sizes of `whole` matter.
int64_t attentionWorkspaceBytes(const Attention &whole);

} // namespace acc::program
