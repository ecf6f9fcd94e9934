// Gradients of the upstream elementwise ops. In each rule `x` and `y` are the operands, `z` the
// result and `g` its gradient.

#include "Rules.h"

#include <numbers>

namespace acc {

namespace {

struct Site {
  Builder &b;
  Operation *op;
  bool ofFirst;
  Expr g;

  Expr x() const { return b(op->getOperand(0)); }
  Expr y() const { return b(op->getOperand(1)); }
  Expr z() const { return b(op->getResult(0)); }
};

template <typename Op, auto Rule>
struct Model : Differentiable::ExternalModel<Model<Op, Rule>, Op> {
  Value gradient(Operation *op, Builder &b, unsigned operand, Expr g) const {
    // A select's first operand is its condition, which has no gradient.
    return Rule(Site{b, op, operand == (isa<arith::SelectOp>(op) ? 1 : 0), g});
  }
};

template <auto Rule, typename... Ops>
void attach(MLIRContext &context) {
  (Ops::template attachInterface<Model<Ops, Rule>>(context), ...);
}

Value add(const Site &s) { return s.g; }
Value subtract(const Site &s) { return s.ofFirst ? s.g : -s.g; }
Value negate(const Site &s) { return -s.g; }
Value multiply(const Site &s) { return s.g * (s.ofFirst ? s.y() : s.x()); }
Value divide(const Site &s) { return s.ofFirst ? s.g / s.y() : -(s.g * s.z() / s.y()); }
Value convert(const Site &s) { return s.b.convert(s.g, elementTypeOf(s.x())); }
Value exp(const Site &s) { return s.g * s.z(); }
Value expm1(const Site &s) { return s.g * (s.z() + 1.0); }
Value log(const Site &s) { return s.g / s.x(); }
Value log1p(const Site &s) { return s.g / (s.x() + 1.0); }
Value sqrt(const Site &s) { return s.g / (2.0 * s.z()); }
Value rsqrt(const Site &s) { return s.g * (-0.5 * s.z() * s.z() * s.z()); }
Value tanh(const Site &s) { return s.g * (1.0 - s.z() * s.z()); }
Value sin(const Site &s) { return s.g * s.b.make<math::CosOp>(s.x()); }
Value cos(const Site &s) { return s.g * -s.b.make<math::SinOp>(s.x()); }
Value atan(const Site &s) { return s.g / (1.0 + s.x() * s.x()); }
Value abs(const Site &s) { return s.g * s.b.sign(s.x()); }
Value flat(const Site &s) { return {}; }

Value erf(const Site &s) {
  return s.g * (2 * std::numbers::inv_sqrtpi * s.b.exp(-(s.x() * s.x())));
}

Value erfc(const Site &s) { return s.b.negate(erf(s)); }

Value remainder(const Site &s) {
  return s.ofFirst ? s.g : -(s.g * s.b.make<math::TruncOp>(s.x() / s.y()));
}

Value select(const Site &s) {
  return s.ofFirst ? s.b.select(s.x(), s.g, 0.0) : s.b.select(s.x(), 0.0, s.g);
}

/// A tie splits the gradient, as in PyTorch.
Value extremum(const Site &s) {
  Expr chosen = equal(s.ofFirst ? s.x() : s.y(), s.z());
  Expr share = s.b.select(equal(s.x(), s.y()), 0.5 * s.g, s.g);
  return s.b.select(chosen, share, 0.0);
}

Value power(const Site &s) {
  if (s.ofFirst)
    return s.b.select(equal(s.y(), 0.0), 0.0, s.g * s.y() * s.b.power(s.x(), s.y() - 1.0));
  return s.b.select(equal(s.x(), 0.0), 0.0, s.g * s.z() * s.b.log(s.x()));
}

} // namespace

void attachElementwiseGradients(MLIRContext &context) {
  attach<add, arith::AddFOp>(context);
  attach<subtract, arith::SubFOp>(context);
  attach<negate, arith::NegFOp>(context);
  attach<multiply, arith::MulFOp>(context);
  attach<divide, arith::DivFOp>(context);
  attach<remainder, arith::RemFOp>(context);
  attach<extremum, arith::MaximumFOp, arith::MinimumFOp>(context);
  attach<select, arith::SelectOp>(context);
  attach<convert, arith::ExtFOp, arith::TruncFOp>(context);
  attach<exp, math::ExpOp>(context);
  attach<expm1, math::ExpM1Op>(context);
  attach<log, math::LogOp>(context);
  attach<log1p, math::Log1pOp>(context);
  attach<sqrt, math::SqrtOp>(context);
  attach<rsqrt, math::RsqrtOp>(context);
  attach<power, math::PowFOp>(context);
  attach<tanh, math::TanhOp>(context);
  attach<erf, math::ErfOp>(context);
  attach<erfc, math::ErfcOp>(context);
  attach<sin, math::SinOp>(context);
  attach<cos, math::CosOp>(context);
  attach<atan, math::AtanOp>(context);
  attach<abs, math::AbsFOp>(context);
  attach<flat, math::FloorOp, math::CeilOp, math::RoundEvenOp, math::TruncOp>(context);
}

} // namespace acc
