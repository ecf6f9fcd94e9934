// Whole-number arithmetic on sizes.
#pragma once

#include <cstdint>

namespace acc {

inline int64_t ceilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
inline int64_t roundUp(int64_t a, int64_t b) { return ceilDiv(a, b) * b; }

} // namespace acc
