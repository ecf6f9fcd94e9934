#include "Rules.h"

namespace acc {

Value VariationOp::gradient(Builder &b, unsigned operand, Expr g) { return g; }

// stop_gradient(y) + variation(z) is y, with z's gradient standing in for its own. Without the
// stand-in y needs its own again, which is also what a second derivative must go through.
SmallVector<Value> VariationOp::decompose(Builder &b) {
  for (Operation *user : getResult().getUsers())
    for (OpOperand &operand : user->getOpOperands())
      if (auto stopped = operand.get().getDefiningOp<StopGradientOp>();
          stopped && isa<arith::AddFOp>(user))
        operand.set(stopped.getInput());
  return {b.fullLike(getInput(), 0)};
}

} // namespace acc
