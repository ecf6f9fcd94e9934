// Layouts for the state that follows other tensors.
//
// A script's function does not say which weight a gradient or a moment belongs to. They are the
// tensors that elementwise ops and backward passes tie to it.
#pragma once

#include "../Rewriting.h"

namespace acc {

/// Gives each moment that is tied to a weight that weight as its `owner`.
void nameOwners(ModuleOp module);

/// Gives the view of a state to all that is tied to it, unless that is laid out already. The
/// reshapes between them then cancel.
void spreadViews(ModuleOp module);

/// Splits each new value as it is split where it is computed, which a trial propagation shows.
/// Along `tensorAxis` that holds for any new state that has no split yet.
void layOutLikeValues(ModuleOp module, StringAttr axis);

} // namespace acc
