// Where a tensor lies.
#pragma once

#include <cassert>
#include <compare>
#include <cstddef>
#include <cstdint>

namespace acc::program {

/// A count of bytes from the start of a space or a buffer.
using Offset = int64_t;

/// What cuBLASLt and the widest vector loads want of a tensor's start.
inline constexpr int64_t tensorAlignment = 256;

enum class Space : uint8_t {
  /// The device's memory.
  Arena,
  /// The host's, for offloaded state.
  Host,
  /// The function's state number `buffer`, until the runtime binds it to one of the above.
  State,
  /// What one micro-batch of a pipeline keeps, in frame `buffer`. Only the compiler sees it.
  Frame,
};

struct Address {
  Address(Offset inArena = 0) : offset(inArena) {} // NOLINT(google-explicit-constructor)
  Address(Space space, Offset offset, int64_t buffer = 0)
      : space(space), buffer(buffer), offset(offset) {}

  Address operator+(int64_t bytes) const { return {space, offset + bytes, buffer}; }
  Address &operator+=(int64_t bytes) { return *this = *this + bytes; }
  auto operator<=>(const Address &) const = default;

  Space space = Space::Arena;
  int64_t buffer = 0;
  Offset offset = 0;
};

inline std::byte *operator+(std::byte *arena, const Address &address) {
  assert(address.space == Space::Arena && "the function is bound");
  return arena + address.offset;
}

} // namespace acc::program
