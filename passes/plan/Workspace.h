// The scratch memory of a library call on CUDA.
#pragma once

#include "acc/IR/Step.h"

namespace acc {

int64_t workspaceBytesOf(LibraryCall call);

} // namespace acc
