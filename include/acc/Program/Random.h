// The counter-based generator behind every dropout mask. Generated kernels compute the same bits.
#pragma once

#include <cstdint>

namespace acc::program {

inline constexpr uint32_t mixFirst = 0x7feb352dU;
inline constexpr uint32_t mixSecond = 0x846ca68bU;

/// In attention. It does not depend on the count of keys, so padding changes no mask.
inline constexpr int64_t countersPerQuery = 1 << 16;

/// A bijection in which every input bit affects every output bit (Wellons's "lowbias32" constants).
constexpr uint32_t mix(uint32_t bits) {
  bits = (bits ^ (bits >> 16U)) * mixFirst;
  bits = (bits ^ (bits >> 15U)) * mixSecond;
  return bits ^ (bits >> 16U);
}

/// A value in [0, 1). Only 32-bit products are used, so that it vectorises everywhere.
constexpr float uniform(uint64_t key, uint32_t counter) {
  uint32_t bits =
      mix(mix(counter ^ static_cast<uint32_t>(key)) + static_cast<uint32_t>(key >> 32U));
  return static_cast<float>(static_cast<int32_t>(bits >> 8U)) * 0x1p-24F;
}

} // namespace acc::program
