// What each PTX instruction does to the 32 threads of a warp.
#pragma once

#include "Memory.h"
#include "Ptx.h"

#include <array>
#include <functional>

namespace acc::emulator::ptx {

inline constexpr int warpSize = 32;

/// A bit for each thread of a warp.
using Lanes = uint32_t;

struct Warp {
  std::vector<std::array<uint64_t, warpSize>> registers;
  std::span<std::byte> parameters, shared;
  /// Each thread's, one after the other.
  std::vector<std::byte> local;
  /// Where the last global access went, which the next one usually does too.
  Allocation global;
};

using Operation = std::function<void(Warp &, Lanes)>;

/// For any instruction but those that steer threads: bra, bar and ret.
Operation operationOf(const Instruction &instruction, const std::string &kernel);

} // namespace acc::emulator::ptx
