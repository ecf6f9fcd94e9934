// Functions from a GPU's quick exponential and quotient. As polynomials they would take longer than
// the loads and stores of a kernel in bf16.

#include "Scalars.h"

#include <numbers>

namespace acc::codegen {

namespace {

class Approximator {
public:
  explicit Approximator(ImplicitLocOpBuilder &b) : b(b) {}

  Value quotient(Value x, Value y) {
    return arith::DivFOp::create(b, x, y, arith::FastMathFlags::afn);
  }

  /// exp(factor * x)
  Value exp(Value x, double factor = 1) {
    return math::Exp2Op::create(b, times(x, factor * std::numbers::log2e),
                                arith::FastMathFlags::afn);
  }

  Value tanh(Value x) {
    Value share = quotient(floatLike(b, x, -2), plus(exp(x, 2), 1));
    return nearZero(x, 1, plus(share, 1));
  }

  /// Formula 7.1.26 of Abramowitz and Stegun, which is within 1.5e-7.
  Value erf(Value x) {
    Value t = quotient(floatLike(b, x, 1), plus(times(math::AbsFOp::create(b, x), 0.3275911), 1));
    Value sum = times(t, -1.061405429);
    for (double coefficient : {-1.453152027, 1.421413741, -0.284496736, 0.254829592})
      sum = arith::MulFOp::create(b, plus(sum, -coefficient), t);
    Value size = plus(arith::MulFOp::create(b, sum, exp(arith::MulFOp::create(b, x, x), -1)), 1);
    return nearZero(x, 2 * std::numbers::inv_sqrtpi, math::CopySignOp::create(b, size, x));
  }

private:
  Value times(Value x, double y) { return arith::MulFOp::create(b, x, floatLike(b, x, y)); }
  Value plus(Value x, double y) { return arith::AddFOp::create(b, x, floatLike(b, x, y)); }

  /// A difference from 1 has few digits left near zero, where the tangent has them all.
  Value nearZero(Value x, double slope, Value elsewhere) {
    Value isNear = arith::CmpFOp::create(b, arith::CmpFPredicate::OLT, math::AbsFOp::create(b, x),
                                         floatLike(b, x, 0x1p-7));
    return arith::SelectOp::create(b, isNear, times(x, slope), elsewhere);
  }

  ImplicitLocOpBuilder &b;
};

} // namespace

Value approximate(ImplicitLocOpBuilder &b, Operation *op, ArrayRef<Value> operands) {
  Approximator quick(b);
  if (isa<arith::DivFOp>(op))
    return quick.quotient(operands[0], operands[1]);
  if (isa<math::ExpOp>(op))
    return quick.exp(operands[0]);
  if (isa<math::TanhOp>(op))
    return quick.tanh(operands[0]);
  return isa<math::ErfOp>(op) ? quick.erf(operands[0]) : Value();
}

} // namespace acc::codegen
