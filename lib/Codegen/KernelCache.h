// Machine code on disk, by the loops that it was made from. Another shape or model then generates
// only the kernels that it does not share.
#pragma once

#include "acc/Codegen/Codegen.h"

namespace acc::codegen {

/// `lower`, unless this build of the compiler has left the result in the cache. A cache that is
/// damaged or cannot be written only costs the time.
FailureOr<std::string> lowerThroughCache(ModuleOp loops, const Target &target, bool isQuick);

} // namespace acc::codegen
