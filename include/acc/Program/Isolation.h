// Trying a call out without touching the tensors that it names, which may hold a script's weights.
#pragma once

#include "acc/Program/Program.h"

#include <span>

namespace acc::program {

/// From the first element of a tensor to the end of its last.
int64_t extentOf(const Shape &shape, const Shape &strides, DType type);

/// Packs the tensors and the workspace of a library call or a collective at the start of the arena,
/// and returns the bytes that they take. Each keeps its alignment, and two overlap exactly as they
/// did. Any other instruction stays as it is, and takes none.
int64_t isolate(Instruction &call, std::span<const MeshAxis> mesh);

/// The most that one of the function's calls takes in isolation.
int64_t isolationBytes(const Function &function, std::span<const MeshAxis> mesh);

} // namespace acc::program
