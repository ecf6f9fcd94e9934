// Giving addresses to what a function names only by number.
#pragma once

#include "acc/Program/Program.h"

#include <set>
#include <span>

namespace acc::program {

/// The function with its state number i at `addresses[i]`.
Function bindState(Function function, std::span<const Address> addresses);

/// The numbers of the states that an unbound function reads or writes.
std::set<int64_t> stateUsedBy(Function function);

/// The instructions with the buffers of Space::Frame at these offsets of the arena.
std::vector<Instruction> bindFrames(std::vector<Instruction> instructions,
                                    std::span<const Offset> frames);

} // namespace acc::program
