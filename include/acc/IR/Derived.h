// State that can be made again from the weights at any time, and so is no part of what a run keeps.
#pragma once

#include "acc/IR/MLIR.h"

namespace acc {

/// On such a state.
inline constexpr StringLiteral derivedAttrName = "step.derived";
/// The module's second function, which fills them.
inline constexpr StringLiteral preparationName = "step.prepare";

} // namespace acc
