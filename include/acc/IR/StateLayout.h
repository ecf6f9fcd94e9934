// How a state is divided, beyond its splits.
#pragma once

#include "acc/IR/Step.h"

namespace acc {

/// The mesh axis that divides layers instead of the batch.
inline constexpr StringLiteral tensorAxis = "tp";
/// Those that divide the sequence and the experts. Both also divide the state, as `fsdp` does.
inline constexpr StringLiteral contextAxis = "cp", expertAxis = "ep";

namespace attr {
/// On a state that the program sees in another shape than the model has it: the model's.
inline constexpr StringLiteral savedShape = "step.saved_shape";
/// On a buffer that belongs in a checkpoint, but not in the saved model.
inline constexpr StringLiteral unsaved = "step.unsaved";
/// On a parameter: for each dimension the axis that the user wants it split along, or "".
inline constexpr StringLiteral pin = "step.pin";
} // namespace attr

/// The shape in which a state is loaded and saved.
ArrayRef<int64_t> savedShapeOf(StateOp state);

/// Gives a state another shape. Its reads and writes are reshaped.
void viewState(StateOp state, ArrayRef<int64_t> shape);

/// Gives each state of `module` the view and the split along `tensorAxis` that it has in `example`.
void adoptTensorLayouts(ModuleOp module, ModuleOp example);

/// The state's view, splits and stage, as a text that only `adoptLayout` needs to understand.
std::string printLayout(StateOp state);
/// Fixes the layout of a state that nothing reads yet.
void adoptLayout(StateOp state, StringRef layout);

/// The dimension that a pinned parameter has split along the axis, or -1 if it is whole along it.
/// Nothing if the state is not pinned.
std::optional<int64_t> pinnedDim(StateOp state, StringRef axis);

} // namespace acc
