// A quick hash that tells accidents apart. It is no defence against forgery.
#pragma once

#include <cstdint>
#include <string_view>

namespace acc {

/// 64-bit FNV-1a.
constexpr uint64_t hashBytes(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325ULL;
  for (char byte : bytes)
    hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3ULL;
  return hash;
}

} // namespace acc
