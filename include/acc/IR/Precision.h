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

/// Reads a scalar moment, which is declared if the module lacks it.
inline Expr readScalarState(Builder &b, ModuleOp module, StringRef name, Type element) {
  auto type = RankedTensorType::get({}, element);
  if (!module.lookupSymbol(name)) {
    OpBuilder outside(*module.getOps<func::FuncOp>().begin());
    StateOp::create(outside, NameLoc::get(b.getStringAttr(name)), StateKind::Moment, name, type);
  }
  return b.make<ReadOp>(type, name);
}

/// What this step multiplies the loss by.
inline Expr lossScale(Builder &b, ModuleOp module) {
  Expr kept = readScalarState(b, module, lossScaleState, b.getF32Type());
  Expr first = b.scalar("loss_scale", b.getF32Type());
  return b.select(kept > 0.0, kept, first);
}

} // namespace acc
