// Building and reshaping `step.scan`.
#pragma once

#include "acc/IR/Builder.h"

namespace acc {

/// Builds one turn where the builder points. Returns the next carried values, and then the outputs.
using ScanBody = function_ref<SmallVector<Value>(ValueRange carried, ValueRange entries)>;

/// The body may use any value from outside. What is the same in every turn moves before the scan.
ScanOp buildScan(Builder &b, int64_t count, ValueRange inits, ValueRange sequences, bool reverse,
                 ScanBody body);

/// What each of the body's `values` was in every turn. To give them, `scan` may be replaced by one
/// with more results and the same body.
SmallVector<Value> stacksOf(ScanOp &scan, ValueRange values);

/// The sum of one of the body's values over all turns, which the scan carries along. That replaces
/// it likewise.
Value runningTotalOf(ScanOp &scan, Value value);

/// An extent or a bound needs the rows of the batch, which only the ops outside know. This asks an
/// operand for each extent in the body, and drops the bounds that tell the body nothing.
void resolveExtents(ScanOp scan);

/// Drops the work, operands and results that nothing needs, and moves out what no turn changes.
/// Returns whether the ops around it have changed. The op may be replaced.
bool tidyScan(ScanOp scan);

} // namespace acc
