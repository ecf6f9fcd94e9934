// A float inside a kernel, with operators, so that a function reads like its formula.
#pragma once

#include "Scalars.h"

namespace acc::codegen {

class Real {
public:
  Real(ImplicitLocOpBuilder &b, Value value) : b(&b), value(value) {}

  // NOLINTNEXTLINE(google-explicit-constructor): it is one.
  operator Value() const { return value; }
  ImplicitLocOpBuilder &builder() const { return *b; }

  /// A number, or another value, in this one's type.
  Real like(double number) const { return {*b, floatLike(*b, value, number)}; }
  Real like(Value other) const { return {*b, other}; }

  template <typename Op, typename... Others>
  Real apply(Others... others) const {
    return like(Op::create(*b, value, Value(like(others))...).getResult());
  }
  template <typename Other>
  Value is(arith::CmpFPredicate predicate, Other other) const {
    return arith::CmpFOp::create(*b, predicate, value, like(other));
  }
  /// This where the condition fails.
  template <typename Other>
  Real unless(Value condition, Other other) const {
    return like(arith::SelectOp::create(*b, condition, like(other), value).getResult());
  }

  Real operator+(auto other) const { return apply<arith::AddFOp>(other); }
  Real operator-(auto other) const { return apply<arith::SubFOp>(other); }
  Real operator*(auto other) const { return apply<arith::MulFOp>(other); }
  Real operator/(auto other) const { return apply<arith::DivFOp>(other); }
  Real operator-() const { return apply<arith::NegFOp>(); }
  Value operator<(auto other) const { return is(arith::CmpFPredicate::OLT, other); }
  Value operator>(auto other) const { return is(arith::CmpFPredicate::OGT, other); }
  Value operator>=(auto other) const { return is(arith::CmpFPredicate::OGE, other); }
  Value equals(auto other) const { return is(arith::CmpFPredicate::OEQ, other); }
  Value isNan() const { return is(arith::CmpFPredicate::UNO, value); }

  Real abs() const { return apply<math::AbsFOp>(); }
  Real rounded() const { return apply<math::RoundEvenOp>(); }
  Real truncated() const { return apply<math::TruncOp>(); }
  Real withSignOf(Real other) const { return apply<math::CopySignOp>(other); }
  /// With one rounding.
  Real timesPlus(auto factor, auto addend) const { return apply<math::FmaOp>(factor, addend); }

  Real widened() const { return converted<arith::ExtFOp>(b->getF64Type()); }
  Real narrowed() const { return converted<arith::TruncFOp>(b->getF32Type()); }

private:
  template <typename Op>
  Real converted(Type element) const {
    return like(Op::create(*b, typeLike(value, element), value).getResult());
  }

  ImplicitLocOpBuilder *b;
  Value value;
};

/// Functions of an f64, good to a few units in the last place.
namespace doubles {
Real exp(Real x);
Real expm1(Real x);
Real log(Real x);
Real log1p(Real x);
Real tanh(Real x);
Real atan(Real x);
Real erf(Real x);
Real erfc(Real x);
/// sin(x + quarterTurns * pi / 2), for any x below 2^largestExponent.
Real sin(Real x, int quarterTurns, int largestExponent);
} // namespace doubles

} // namespace acc::codegen
