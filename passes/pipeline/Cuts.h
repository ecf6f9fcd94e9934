// Where to cut a sequence of layers into stages.
#pragma once

#include "acc/IR/Shapes.h"

namespace acc {

/// In a product's FLOPs, of which an elementwise op takes `elementFlops` for each element.
double costOf(Operation *op, int64_t elementFlops);

/// A place where a stage could begin.
struct Cut {
  /// The index of the stage's first op.
  size_t position = 0;
  /// The cost of all ops before it, and the bytes that would cross.
  double costBefore = 0;
  int64_t bytes = 0;
};

/// The `stages - 1` of the candidates that balance the stages best, with a preference for narrow
/// ones. The candidates are in order, and there are enough of them.
SmallVector<Cut> chooseCuts(ArrayRef<Cut> candidates, double totalCost, int64_t stages);

} // namespace acc
