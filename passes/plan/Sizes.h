// Rough sizes, good enough to give overlap a budget.
#pragma once

#include "../Rewriting.h"

namespace acc {

/// The larger of a collective's operand and result.
int64_t wholeBytes(Operation *collective);

/// The state, and the most that the function's own values take at once.
int64_t estimatePeakBytes(func::FuncOp function);

} // namespace acc
