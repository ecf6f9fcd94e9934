// What the passes over attention share.
#pragma once

#include "acc/IR/Builder.h"

namespace acc {

/// Dimensions of q, k, v and the result.
enum AttentionDim : uint8_t { Batch, Length, Heads, Width };

/// An attention's `limits`, by name.
struct Limits {
  Value first, last, ranks;

  /// Those of an op that has none let every query see every key.
  static Limits of(Builder &b, ValueRange given, Value q, Value k);

  SmallVector<Value> list() const { return {first, last, ranks}; }
  /// The same as a mask of `shape`, which is [batch, heads, queries, keys].
  Expr mask(Builder &b, ArrayRef<int64_t> shape) const;
};

/// Calls `visit` with each `step.attention` and `step.attention_gradient`, in order. It may replace
/// the op.
void forEachAttention(Operation *root, const auto &visit) {
  SmallVector<Operation *> ops;
  root->walk([&](Operation *op) {
    if (isa<AttentionOp, AttentionGradientOp>(op))
      ops.push_back(op);
  });
  for (Operation *op : ops)
    if (auto forward = dyn_cast<AttentionOp>(op))
      visit(forward);
    else
      visit(cast<AttentionGradientOp>(op));
}

} // namespace acc
