// What a function records when it is one of many over the same tensors, as a script's are.
#pragma once

#include "acc/IR/StateLayout.h"

namespace acc {

namespace attr {
/// On a function without one batch: dimension 0 of each input is a batch of its own size.
inline constexpr StringLiteral ownRows = "step.own_rows";
/// On such a function: it takes no gradient, so nothing else would share a gather of its weights.
inline constexpr StringLiteral forwardOnly = "step.forward_only";
/// On an argument: it is no batch, so every device and micro-batch gets all of it.
inline constexpr StringLiteral whole = "step.whole";
/// On a state that is only written: it takes the layout in which its value is computed.
inline constexpr StringLiteral followsValue = "step.follows_value";
/// On a state: an earlier function chose its view and its splits along all axes, and they stay.
inline constexpr StringLiteral laidOut = "step.laid_out";
/// On a weight that the function uses in no layer: a later one may still choose its layout.
inline constexpr StringLiteral undecided = "step.undecided";
} // namespace attr

/// Whether the user or an earlier function has chosen the state's layout.
inline bool isFixed(StateOp state) {
  return state->hasAttr(attr::pin) || state->hasAttr(attr::laidOut);
}

/// Random streams from `n * streamsPerKey` on draw from the scalar `keyName(n)`, for n > 0, and
/// not from the seed and the step. An op can then draw the same numbers in two functions.
inline constexpr int64_t streamsPerKey = int64_t{1} << 32;

inline std::string keyName(int64_t number) { return "key." + std::to_string(number); }

} // namespace acc
