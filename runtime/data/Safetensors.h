// Writing .safetensors. Reading is `readSafetensors`, in Array.h.
#pragma once

#include "acc/Program/Program.h"

#include <span>

namespace acc::runtime {

/// What precedes the bytes of these whole tensors, which follow in this order with no gaps.
std::string safetensorsHeader(std::span<const program::State> tensors);

} // namespace acc::runtime
