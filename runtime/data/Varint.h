// Protobuf's integers: seven bits to a byte, the lowest first.
#pragma once

#include <cstdint>
#include <string>

namespace acc::runtime {

inline std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7U)
    bytes += static_cast<char>(value | 0x80U);
  return bytes + static_cast<char>(value);
}

} // namespace acc::runtime
