// What the calls of cuBLASLt and cuDNN have in common.
#pragma once

#include "Resources.h"
#include "acc/Program/Program.h"
#include "acc/Support/Error.h"

namespace acc::runtime::cuda {

/// The library has no plan for a call.
class Declined : public RunError {
public:
  using RunError::RunError;
};

/// The library has failed, and not the GPU, which can go on.
class LibraryFailure : public RunError {
public:
  using RunError::RunError;
};

/// The device memory of one call.
struct CallMemory {
  std::byte *arena;
  std::byte *workspace;
  int64_t workspaceBytes;
};

} // namespace acc::runtime::cuda
