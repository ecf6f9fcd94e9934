// The math that upstream leaves to a library, has only for some operands, or computes slowly.

#include "Real.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numbers>

namespace acc::codegen {

namespace {

bool isDouble(Value x) { return elementTypeOf(x).isF64(); }

Value inAnyLane(ImplicitLocOpBuilder &b, Value holds) {
  return isVector(holds) ? vector::ReductionOp::create(b, vector::CombiningKind::OR, holds) : holds;
}

/// `usual`, but `rare()` in the lanes where the condition holds. It costs nothing if none does.
Real unlessRarely(Real usual, Value condition, function_ref<Real()> rare) {
  ImplicitLocOpBuilder &b = usual.builder();
  auto branch = scf::IfOp::create(b, Value(usual).getType(), inAnyLane(b, condition),
                                  /*withElseRegion=*/true);
  OpBuilder::InsertionGuard after(b);
  b.setInsertionPointToStart(branch.thenBlock());
  scf::YieldOp::create(b, Value(usual.unless(condition, rare())));
  b.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(b, Value(usual));
  return usual.like(branch.getResult(0));
}

/// `Op` is sin or cos, which is sin a quarter turn on.
template <typename Op>
Real periodic(Real angle, int quarterTurns) {
  Value isLarge = angle.abs().is(arith::CmpFPredicate::UGT, 0x1p24);
  if (isDouble(angle))
    return unlessRarely(doubles::sin(angle, quarterTurns, 24), isLarge, [&] {
      return doubles::sin(angle, quarterTurns, std::numeric_limits<double>::max_exponent);
    });
  // Whole turns are dropped in f64: rotary embeddings reach thousands of radians.
  Real wide = angle.widened();
  Real turns = (wide * (std::numbers::inv_pi / 2)).rounded();
  Real usual = turns.timesPlus(-2 * std::numbers::pi, wide).narrowed().apply<Op>();
  return unlessRarely(usual, isLarge, [&] {
    return doubles::sin(wide, quarterTurns, std::numeric_limits<float>::max_exponent).narrowed();
  });
}

/// In f64, since the logarithm's rounding is multiplied by the exponent.
Real power(Real x, Real y) {
  if (!isDouble(x))
    return power(x.widened(), y.widened()).narrowed();
  auto isOdd = [](Real whole) {
    return (whole * 0.5).truncated().is(arith::CmpFPredicate::ONE, whole * 0.5);
  };
  Real size = doubles::exp(y * doubles::log(x.abs()));
  // Small whole powers by squaring, which is exact where the result can be.
  constexpr int squarings = 6;
  Real product = x.like(1.0);
  Real square = x.abs();
  Real left = y.abs();
  for (int bit = 0; bit < squarings; ++bit) {
    product = product.unless(isOdd(left), product * square);
    square = square * square;
    left = (left * 0.5).truncated();
  }
  size = size.unless(x.abs().equals(1.0), 1.0);
  Real ofWhole = size.unless(left.equals(0.0), product.unless(y < 0.0, x.like(1.0) / product));
  ofWhole = ofWhole.unless(isOdd(y), ofWhole.withSignOf(x));
  Real ofFraction = size.unless(x < 0.0, std::nan("")).unless(x.equals(-HUGE_VAL), size);
  return ofFraction.unless(y.truncated().equals(y), ofWhole);
}

/// Upstream takes a subnormal f32 for the smallest normal one.
Real logarithm(Real x) {
  Value isSubnormal = x < 0x1p-126;
  Real result = x.unless(isSubnormal, x * 0x1p24).apply<math::LogOp>();
  return result.unless(isSubnormal, result - 24 * std::numbers::ln2);
}

Real polynomial(Real x, ArrayRef<double> highestFirst) {
  Real sum = x.like(highestFirst.front());
  for (double coefficient : highestFirst.drop_front())
    sum = sum.timesPlus(x, coefficient);
  return sum;
}

/// A minimax quotient, within 4e-7 of the value. Upstream's three pieces take thrice as long.
Real errorFunction(Real x) {
  Real square = x * x;
  Real above = polynomial(square, {2.05011742e-6, 2.84882197e-4, 3.76553794e-3, 5.27484771e-2,
                                   0.190404446, 1.12837915});
  Real below = polynomial(
      square, {3.80920043e-5, 1.16251885e-3, 1.4969055e-2, 0.114108296, 0.502074288, 1.0});
  Real size = x.abs() * above / below;
  return size.unless(size > 1.0, 1.0).unless(x.abs() >= 3.92, 1.0).withSignOf(x);
}

/// C's fmod. What a rounded quotient leaves is exact, so each turn takes a mantissa's worth of
/// bits.
Real remainder(Real x, Real y) {
  ImplicitLocOpBuilder &b = x.builder();
  Real divisor = y.abs().unless(y.equals(0.0), std::nan(""));
  auto loop = scf::WhileOp::create(b, Value(x).getType(), Value(x.abs()));
  {
    OpBuilder::InsertionGuard after(b);
    auto enter = [&](Region &region) {
      return x.like(b.createBlock(&region, {}, Value(x).getType(), b.getLoc())->getArgument(0));
    };
    Real left = enter(loop.getBefore());
    scf::ConditionOp::create(b, inAnyLane(b, left.abs() >= divisor), Value(left));
    left = enter(loop.getAfter());
    // A multiple of the divisor keeps the quotient finite.
    double huge = isDouble(x) ? 0x1p1000 : 0x1p100;
    Real multiple = divisor;
    for (int times = 0; times < 2; ++times)
      multiple = multiple.unless(left.abs() * (1 / huge) > multiple, multiple * huge);
    Real less = (left / multiple).truncated().timesPlus(-multiple, left);
    scf::YieldOp::create(b, Value(left.unless(left.abs() >= divisor, less)));
  }
  Real left = x.like(loop.getResult(0));
  return left.unless(left < 0.0, left + divisor).withSignOf(x).unless(divisor.isNan(), divisor);
}

Value ofDouble(Operation *op, Real x) {
  using Function = Real (*)(Real);
  Function function = llvm::TypeSwitch<Operation *, Function>(op)
                          .Case([](math::ExpOp) { return doubles::exp; })
                          .Case([](math::ExpM1Op) { return doubles::expm1; })
                          .Case([](math::LogOp) { return doubles::log; })
                          .Case([](math::Log1pOp) { return doubles::log1p; })
                          .Case([](math::TanhOp) { return doubles::tanh; })
                          .Case([](math::AtanOp) { return doubles::atan; })
                          .Case([](math::ErfOp) { return doubles::erf; })
                          .Case([](math::ErfcOp) { return doubles::erfc; })
                          .Default([](Operation *) { return nullptr; });
  return function ? function(x) : Value();
}

} // namespace

Value computeFunction(ImplicitLocOpBuilder &b, Operation *op, ArrayRef<Value> operands) {
  Real x(b, operands[0]);
  if (isa<math::SinOp>(op))
    return periodic<math::SinOp>(x, 0);
  if (isa<math::CosOp>(op))
    return periodic<math::CosOp>(x, 1);
  if (isa<math::PowFOp>(op))
    return power(x, x.like(operands[1]));
  if (isa<arith::RemFOp>(op))
    return remainder(x, x.like(operands[1]));
  if (isDouble(x))
    return ofDouble(op, x);
  if (isa<math::ErfOp>(op))
    return errorFunction(x);
  if (isa<math::AtanOp>(op))
    return doubles::atan(x.widened()).narrowed();
  return isa<math::LogOp>(op) ? logarithm(x) : Value();
}

} // namespace acc::codegen
