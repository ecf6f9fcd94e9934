// Tensors as lists of rows: their first dimensions, taken together, count the rows.
#pragma once

#include "acc/IR/Builder.h"

namespace acc {

/// The fewest first dimensions whose sizes multiply to `rows`, if some do.
std::optional<int64_t> rowRank(Value value, int64_t rows);

/// If the op makes each row of its one result from the same row of some operands alone, as it does
/// with `operand`: those operands.
std::optional<SmallVector<OpOperand *>> rowOperands(OpOperand &operand, int64_t rows);

/// What says where a routed product's rows go, in a form that is the same for all that go alike.
Value routeOf(Operation *routed);

/// A routed product's operands that have rows of numbers.
inline MutableArrayRef<OpOperand> routedOperands(Operation *routed) {
  return routed->getOpOperands().take_front(isa<RoutedDotOp>(routed) ? 1 : 2);
}

} // namespace acc
