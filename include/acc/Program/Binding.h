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

/// The instructions with Space::Frame at that offset of the arena.
std::vector<Instruction> bindFrame(std::vector<Instruction> instructions, Offset frame);

} // namespace acc::program
