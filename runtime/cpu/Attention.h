// Attention and its gradient, a block of queries at a time.
#pragma once

#include "acc/Program/Program.h"

#include <cstddef>

namespace acc::runtime::cpu {

/// The result does not depend on how the threads share the work.
void runAttention(const program::Attention &attention, std::byte *arena);

} // namespace acc::runtime::cpu
