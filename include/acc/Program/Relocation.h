// A script's functions are compiled without knowing where their state will lie.
#pragma once

#include "acc/Program/Program.h"

#include <span>

namespace acc::program {

/// In such a function, state i starts at `(i + 1) * stateSpacing`. No size or stride is as large.
inline constexpr Offset stateSpacing = Offset{1} << 42;

/// The function with state i at `offsets[i]`.
Function relocate(Function function, std::span<const Offset> offsets);

} // namespace acc::program
