// A rank's copy of its tensors, in memory that its machine's launcher holds, and that outlives it.
#pragma once

#include "device/Device.h"
#include "serve/Command.h"

namespace acc::runtime {

/// The one before stays whole meanwhile. Both throw RunError.
void saveSnapshot(Memory &memory, int64_t localRank, int64_t number,
                  std::span<const Extent> extents);
void restoreSnapshot(Memory &memory, int64_t localRank, int64_t number,
                     std::span<const Extent> extents);

} // namespace acc::runtime
