// The rules of the upstream elementwise ops. In a gradient, `x` and `y` are the operands, `z` the
// result and `g` its gradient.

#include "Rules.h"

#include "acc/Program/Random.h"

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

static Value convertTo(Builder &b, Value x, Type element) {
  return hlo::make(b, "convert", x, typeOf(x).clone(element));
}

/// StableHLO has the sign in the type, and not in the op.
static Value asUnsigned(Builder &b, Value x) {
  unsigned bits = elementTypeOf(x).getIntOrFloatBitWidth();
  return bits == 1 ? x : convertTo(b, x, b.getIntegerType(bits, /*isSigned=*/false));
}

/// `predicate` is as `arith` spells it.
static Value compare(Builder &b, StringRef predicate, Value x, Value y) {
  auto by = [&](StringRef direction, Value lhs, Value rhs) {
    return hlo::make(
        b, "compare", {lhs, rhs}, typeOf(x).clone(b.getI1Type()),
        {{"comparison_direction", hlo::attribute(b, "comparison_direction " + direction.upper())}});
  };
  if (!isFloat(x) && predicate.starts_with('u'))
    return by(predicate.take_back(2), asUnsigned(b, x), asUnsigned(b, y));
  if (!isFloat(x) || llvm::is_contained({"oeq", "olt", "ole", "ogt", "oge", "une"}, predicate))
    return by(predicate.take_back(2), x, y);
  Value hasNan = b.logicalOr(by("ne", x, x), by("ne", y, y));
  if (predicate == "uno" || predicate == "ord")
    return predicate == "uno" ? hasNan : b.logicalNot(hasNan);
  Value plain = by(predicate.take_back(2), x, y);
  return predicate == "one" ? b.logicalAnd(plain, b.logicalNot(hasNan))
                            : b.logicalOr(plain, hasNan);
}

Value elementwiseStablehlo(Builder &b, Operation *op) {
  static const llvm::StringMap<StringRef> equivalents{{"addf", "add"},
                                                      {"addi", "add"},
                                                      {"subf", "subtract"},
                                                      {"subi", "subtract"},
                                                      {"mulf", "multiply"},
                                                      {"muli", "multiply"},
                                                      {"divf", "divide"},
                                                      {"divsi", "divide"},
                                                      {"remf", "remainder"},
                                                      {"remsi", "remainder"},
                                                      {"negf", "negate"},
                                                      {"maximumf", "maximum"},
                                                      {"maxsi", "maximum"},
                                                      {"minimumf", "minimum"},
                                                      {"minsi", "minimum"},
                                                      {"andi", "and"},
                                                      {"ori", "or"},
                                                      {"xori", "xor"},
                                                      {"shli", "shift_left"},
                                                      {"shrsi", "shift_right_arithmetic"},
                                                      {"shrui", "shift_right_logical"},
                                                      {"select", "select"},
                                                      {"extf", "convert"},
                                                      {"truncf", "convert"},
                                                      {"fptosi", "convert"},
                                                      {"bitcast", "bitcast_convert"},
                                                      {"absf", "abs"},
                                                      {"ceil", "ceil"},
                                                      {"floor", "floor"},
                                                      {"roundeven", "round_nearest_even"},
                                                      {"sin", "sine"},
                                                      {"cos", "cosine"},
                                                      {"tanh", "tanh"},
                                                      {"exp", "exponential"},
                                                      {"expm1", "exponential_minus_one"},
                                                      {"log", "log"},
                                                      {"log1p", "log_plus_one"},
                                                      {"powf", "power"},
                                                      {"sqrt", "sqrt"},
                                                      {"rsqrt", "rsqrt"},
                                                      {"erf", "chlo.erf"},
                                                      {"erfc", "chlo.erfc"}};
  if (!isa<arith::ArithDialect, math::MathDialect>(op->getDialect()))
    return {};
  Type type = op->getResultTypes()[0], element = getElementTypeOrSelf(type);
  if (StringRef name = equivalents.lookup(op->getName().stripDialect()); !name.empty())
    return hlo::make(b, name, op->getOperands(), type);

  Expr x = b(op->getOperand(0));
  auto converted = [&](Value value) { return convertTo(b, value, element); };
  return TypeSwitch<Operation *, Value>(op)
      .Case<arith::CmpFOp, arith::CmpIOp>([&](auto comparison) {
        return compare(b, stringifyEnum(comparison.getPredicate()), x, comparison.getRhs());
      })
      .Case<arith::ExtSIOp, arith::SIToFPOp>([&](auto) {
        return elementTypeOf(x).isInteger(1) ? b.negate(converted(x)) : converted(x);
      })
      .Case<arith::ExtUIOp, arith::UIToFPOp>([&](auto) { return converted(asUnsigned(b, x)); })
      .Case([&](arith::TruncIOp) {
        return converted(element.isInteger(1) ? b.logicalAnd(x, b.fullLike(x, 1)) : x);
      })
      .Case([&](arith::DivUIOp division) {
        Value dividend = asUnsigned(b, x);
        return converted(hlo::make(b, "divide", {dividend, asUnsigned(b, division.getRhs())},
                                   dividend.getType()));
      })
      .Case([&](math::AtanOp) { return hlo::make(b, "atan2", {x, b.fullLike(x, 1)}, type); })
      .Case([&](math::TruncOp) {
        return b.select(x < 0.0, b.make<math::CeilOp>(x), b.make<math::FloorOp>(x));
      })
      .Default(Value());
}

/// program::uniform.
SmallVector<Value> RandomOp::stablehlo(Builder &b) {
  auto down = [&](Value bits, double shift) {
    return b.make<arith::ShRUIOp>(bits, b.fullLike(bits, shift));
  };
  auto mix = [&](Expr bits) {
    bits = b.logicalXor(bits, down(bits, 16)) *
           static_cast<double>(static_cast<int32_t>(program::mixFirst));
    bits = b.logicalXor(bits, down(bits, 15)) *
           static_cast<double>(static_cast<int32_t>(program::mixSecond));
    return b.logicalXor(bits, down(bits, 16));
  };
  auto low = [&](Value key) { return b.make<arith::TruncIOp>(getCounter().getType(), key); };
  Expr bits = mix(mix(b.logicalXor(getCounter(), low(getKey()))) + low(down(getKey(), 32)));
  return {b.convert(down(bits, 8), b.getF32Type()) * 0x1p-24};
}

} // namespace acc
