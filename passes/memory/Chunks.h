// Running the ops on some large tensors for a few rows at a time, so that none is ever whole.
#pragma once

#include "../Rewriting.h"

namespace acc {

/// The ops that read or write the tensors and those between them, in order. Empty if they lie in
/// several blocks.
SmallVector<Operation *> opsOn(ArrayRef<Value> tensors);

/// Divides those ops along a leading dimension of the first one's result. Returns how many chunks
/// it made. Other ops may then stand before their operands.
int64_t runInChunks(ArrayRef<Operation *> ops, int64_t wanted);

} // namespace acc
