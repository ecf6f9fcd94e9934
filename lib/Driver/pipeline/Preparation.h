// The function that fills derived state once the weights are loaded.
#pragma once

#include "acc/IR/Step.h"

namespace acc {

/// The preparation that a planned module holds, as a planned module of its own over the same state.
/// Null if it holds none.
OwningOpRef<ModuleOp> planPreparation(ModuleOp planned);

} // namespace acc
