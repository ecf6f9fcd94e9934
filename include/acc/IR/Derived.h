// State that can be made again from the weights at any time, and so is no part of what a run keeps.
#pragma once

#include "acc/IR/MLIR.h"

namespace acc {

/// On such a state.
inline constexpr StringLiteral derivedAttrName = "step.derived";
/// The module's second function, which fills them.
inline constexpr StringLiteral preparationName = "step.prepare";

/// On any other state that need only last while one function is called again and again.
inline constexpr StringLiteral localAttrName = "step.local";

/// Such state lies in the function's own memory, and the runtime does not know of it.
inline bool isLocal(Operation *state) {
  return state->hasAttr(derivedAttrName) || state->hasAttr(localAttrName);
}

} // namespace acc
