// The reverse sweep, over a function or over the body of a scan.
#pragma once

#include "../Rewriting.h"

namespace acc {

class BackwardSweep {
public:
  /// Builds where `b` points. Only `active` values get gradients.
  BackwardSweep(Builder &b, const DenseSet<Value> &active) : b(b), active(active) {}

  /// Sees each op with its result's gradient, and says whether that goes on to the operands.
  using Arrival = function_ref<bool(Operation *, Value)>;

  /// Adds to a value's gradient. A null part is zero.
  void add(Value value, Value part);
  /// Passes the gradients back through the ops, from the last to the first. It fails if some have
  /// no rule, after reporting each.
  LogicalResult run(ArrayRef<Operation *> forward, Arrival arrive = nullptr);
  /// Null if it is zero.
  Value gradientOf(Value value) const { return gradients.lookup(value); }

private:
  LogicalResult passThroughScan(ScanOp scan);

  Builder &b;
  const DenseSet<Value> &active;
  DenseMap<Value, Value> gradients;
};

} // namespace acc
