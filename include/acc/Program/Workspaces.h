// What CUDA's libraries take besides their operands. The compiler plans for it, and the runtime
// holds them to it.
#pragma once

#include "acc/Program/Program.h"

#include <span>

namespace acc::program {

/// What NVIDIA recommends for a product on Hopper and later. Every call gets at least this.
inline constexpr int64_t leastWorkspaceBytes = 32 << 20;
inline constexpr int64_t convolutionWorkspaceBytes = 320 << 20;

/// NCCL allocates its buffers itself, beside the arena: 0.5 to 0.7 GB for each communicator.
inline constexpr int64_t communicatorBytes = 704 << 20;
/// There is one for each axis that has several ranks.
int64_t bytesOfCommunicators(std::span<const MeshAxis> mesh);

/// The libraries make a batch a dimension of their grids, which cannot be longer.
inline constexpr int64_t largestBatch = 65535;

/// cuDNN's deterministic backward pass stores the gradient of every score, so larger attention runs
/// in pieces. One of this size still fills a GPU.
inline constexpr int64_t mostScoreBytes = 1 << 30;

/// Calls that together do the work of `whole`. Each has whole rows, or key heads of one row.
std::vector<Attention> splitAttention(const Attention &whole, int64_t scoreBytes = mostScoreBytes);

/// A bound on what any of its pieces takes. That includes room for aligned copies of the piece's
/// statistics and bias, which at odd lengths start anywhere. No address of `whole` matters.
int64_t attentionWorkspaceBytes(const Attention &whole);

} // namespace acc::program
