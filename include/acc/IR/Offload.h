// State that lies in host memory.
#pragma once

#include "acc/IR/Step.h"

namespace acc {

namespace attr {
/// On such a state. Only `step.upload` and `step.download` reach it.
inline constexpr StringLiteral offloaded = "step.offloaded";
} // namespace attr

inline bool isOffloaded(Operation *state) { return state->hasAttr(attr::offloaded); }

} // namespace acc
