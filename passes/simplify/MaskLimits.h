// Reads a mask of attention as its `limits`, which take no memory to speak of.
#pragma once

#include "acc/IR/Attention.h"

namespace acc {

/// Below this many queries or keys, a whole mask is small, and libraries run it quicker.
inline constexpr int64_t shortestLimited = 256;

/// `mask` is [batch, heads, queries, keys]. It must be a conjunction of bounds on the key's place,
/// of at most one comparison of a query's segment with a key's, and of terms that look at only the
/// query or only the key. With `needsOwnKey`, every query must provably see the key at its place.
/// The counts, unless null, are those of the queries and keys that are no padding.
std::optional<Limits> limitsOf(Builder &b, Value mask, bool needsOwnKey, Value queryCount,
                               Value keyCount);

} // namespace acc
