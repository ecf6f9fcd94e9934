// Weights that a file stores in 16 bits, and the state of dynamic loss scaling.
#pragma once

#include "acc/IR/Builder.h"

namespace acc {

namespace attr {
/// On a weight: the 16-bit float in which the model's file has it, and `Source` reads it.
inline constexpr StringLiteral stored = "step.stored";
/// On the module: how many of its products read fp8.
inline constexpr StringLiteral fp8Products = "step.fp8_products";
} // namespace attr

/// That type, or null.
inline Type storedElementOf(StateOp state) {
  auto stored = state->getAttrOfType<TypeAttr>(attr::stored);
  return stored ? stored.getValue() : Type();
}

/// All three start at zero, which is right at any step. A zero scale stands for the first one.
inline constexpr StringLiteral lossScaleState = "step:loss_scale";
inline constexpr StringLiteral cleanStepsState = "step:clean_steps";
inline constexpr StringLiteral skippedStepsState = "step:skipped_steps";

} // namespace acc
