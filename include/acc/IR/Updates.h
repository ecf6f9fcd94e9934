// The arithmetic of torch.optim's updates and of gradient clipping, on one tensor at a time.
#pragma once

#include "acc/IR/Builder.h"

namespace acc {

/// Scalars that are null switch their term off.
struct Sgd {
  Expr lr, weightDecay, momentum, dampening;
  bool nesterov = false;

  /// Replaces each tensor by its next value. Without momentum there is no `velocity`.
  void update(Expr &weight, Expr gradient, Expr &velocity) const;
};

struct Adam {
  Expr lr, weightDecay, beta1, beta2, eps;
  /// A float, from 1.
  Expr step;
  /// As in AdamW.
  bool decoupled = false;

  /// `largest` is AMSGrad's running maximum of `second`, or null.
  void update(Expr &weight, Expr gradient, Expr &first, Expr &second, Expr &largest) const;
};

/// The Euclidean norm of all elements. Each tensor's part has that tensor's location.
Expr totalNorm(Builder &b, ArrayRef<Value> tensors);

} // namespace acc
