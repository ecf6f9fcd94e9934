// The state of dynamic loss scaling, and its one rule.
#pragma once

#include "../Rewriting.h"

namespace acc {

class LossScale {
public:
  /// Reads the state where `b` points, and declares it if the module lacks it.
  LossScale(Builder &b, ModuleOp module);

  /// Writes the next state, and adds the results `loss_scale` and `skipped`. If the gradients are
  /// not finite and the step is not skipped either, the scale was not to blame, and starts anew.
  void update(Expr isFinite, Expr skips);

  /// What this step multiplies the loss by, and the count of steps that were skipped before it.
  Expr value, skipped;

private:
  Expr read(StringRef name, Type element);

  Builder &b;
  ModuleOp module;
};

} // namespace acc
