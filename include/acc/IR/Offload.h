// State that lies in host memory, and what fills the device's.
#pragma once

#include "acc/IR/Step.h"

namespace acc {

namespace attr {
/// On such a state. Only `step.upload` and `step.download` reach it.
inline constexpr StringLiteral offloaded = "step.offloaded";
/// On the module, once memory is planned: the `kind`, `name` and `type` of each temporary that is
/// alive when they take the most.
inline constexpr StringLiteral peak = "step.peak";
/// Likewise: the bytes of the temporaries at each op of the function, a loop's body after the loop.
inline constexpr StringLiteral usage = "step.usage";
} // namespace attr

inline bool isOffloaded(Operation *state) { return state->hasAttr(attr::offloaded); }

} // namespace acc
