// Each kind of work on the GPU, against its definition on the host.
#pragma once

#include "Collectives.h"
#include "check/Bench.h"

namespace acc::runtime::cuda {

/// Calls of the same kind at small and awkward sizes. They lie nowhere yet.
std::vector<program::Matmul> smallVersionsOf(const program::Matmul &op);
std::vector<program::GroupedMatmul> smallVersionsOf(const program::GroupedMatmul &op);
std::vector<program::Convolution> smallVersionsOf(const program::Convolution &op);
std::vector<program::Attention> smallVersionsOf(const program::Attention &op);

/// Each takes a small version.
Finding compare(program::Matmul op, Bench &bench);
Finding compare(program::GroupedMatmul op, Bench &bench);
Finding compare(program::Convolution op, Bench &bench);
Finding compare(program::Attention op, Bench &bench);

/// Whether attention drops at the rate that it is asked for. Only some of cuDNN's kernels round the
/// rate, so this runs the very call, in isolation in `arena`.
Finding measureDropout(program::Instruction call, Libraries &libraries, std::byte *arena,
                       cudaStream_t stream);

Finding compare(const program::KernelSample &sample, Bench &bench, cudaStream_t stream);

/// Every rank of the axis must take part.
Finding compare(program::CollectiveKind kind, int64_t axis, int64_t rank, Collectives &collectives,
                Bench &bench);

} // namespace acc::runtime::cuda
