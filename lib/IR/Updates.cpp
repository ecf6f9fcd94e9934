#include "acc/IR/Updates.h"

namespace acc {

void Sgd::update(Expr &weight, Expr gradient, Expr &velocity) const {
  if (weightDecay)
    gradient = gradient + weight * weightDecay;
  if (momentum) {
    Expr kept = velocity * momentum;
    velocity = kept + (dampening ? gradient * (1.0 - dampening) : gradient);
    gradient = nesterov ? gradient + velocity * momentum : velocity;
  }
  weight = weight - gradient * lr;
}

/// 1 - beta^step, without the cancellation.
static Expr biasCorrection(Expr beta, Expr step) {
  Builder &b = beta.builder();
  return -b.make<math::ExpM1Op>(step * b.log(beta));
}

static Expr average(Expr moment, Expr sample, Expr beta) {
  Expr old = moment * beta;
  return old + sample * (1.0 - beta);
}

void Adam::update(Expr &weight, Expr gradient, Expr &first, Expr &second, Expr &largest) const {
  Builder &b = weight.builder();
  if (weightDecay && decoupled)
    weight = weight * (1.0 - lr * weightDecay);
  else if (weightDecay)
    gradient = gradient + weight * weightDecay;
  Expr stepSize = lr / biasCorrection(beta1, step);
  Expr rootScale = b.make<math::RsqrtOp>(biasCorrection(beta2, step));
  second = average(second, gradient * gradient, beta2);
  first = average(first, gradient, beta1);
  if (largest)
    largest = b.maximum(largest, second);
  Expr root = b.sqrt(largest ? largest : second) * rootScale + eps;
  weight = weight - first * stepSize / root;
}

Expr totalNorm(Builder &b, ArrayRef<Value> tensors) {
  Location own = b.getLoc();
  bool isDouble = llvm::any_of(tensors, [](Value x) { return elementTypeOf(x).isF64(); });
  Expr squares = b.full({}, isDouble ? b.getF64Type() : b.getF32Type(), 0);
  for (Value tensor : tensors) {
    b.setLoc(tensor.getLoc());
    squares = squares + b.convert(b.sumAll(b.multiply(tensor, tensor)), elementTypeOf(squares));
  }
  b.setLoc(own);
  return b.sqrt(squares);
}

} // namespace acc
