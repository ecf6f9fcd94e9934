// Counter-based random bits for the host: the order of rows, and synthetic data.
#pragma once

#include <cstdint>

namespace acc::runtime {

/// Output number `counter` of the SplitMix64 generator seeded with `key`.
constexpr uint64_t scramble(uint64_t key, uint64_t counter) {
  uint64_t bits = key + (counter + 1) * 0x9e3779b97f4a7c15ULL;
  bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9ULL;
  bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111ebULL;
  return bits ^ (bits >> 31U);
}

} // namespace acc::runtime
