// Rough times and sizes, good enough to decide what should overlap what.
//
// The times are those of a data-centre GPU on a modest link. A CPU's links are faster in proportion
// to its arithmetic, so there the estimates only ask for more overlap than is needed.
#pragma once

#include "../Rewriting.h"

namespace acc {

/// On the compute stream: 0 for a collective, and for an op that does no work.
double computeSeconds(Operation *op);
double transferSeconds(Operation *collective);

/// The larger of a collective's operand and result.
int64_t wholeBytes(Operation *collective);

/// The state, and the most that the function's own values take at once.
int64_t estimatePeakBytes(func::FuncOp function);

} // namespace acc
