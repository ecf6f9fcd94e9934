// Instructions that are made before it is known where some of their tensors will lie.
#pragma once

#include "acc/Program/Program.h"

#include <span>

namespace acc::program {

/// In a script's function, state i starts at `(i + 1) * stateSpacing`. No size or stride is as
/// large.
inline constexpr Offset stateSpacing = Offset{1} << 42;

/// The function with state i at `offsets[i]`.
Function relocate(Function function, std::span<const Offset> offsets);

/// While a pipeline's loop is emitted, what belongs to one micro-batch lies from here on.
inline constexpr Offset frameBase = Offset{1} << 62;

/// The instructions with that at `frame`.
std::vector<Instruction> inFrame(std::vector<Instruction> instructions, Offset frame);

} // namespace acc::program
