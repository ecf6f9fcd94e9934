// Elementwise arithmetic, comparisons and logic, with PyTorch's type promotion.

#include "Call.h"

#include <numbers>

namespace acc::importer::aten {

namespace {

Rule formula(Expr (*apply)(Builder &, Expr)) {
  return [apply](Call &c) { return apply(c.b, c.floats("self")); };
}

Rule binary(StringRef op) {
  return [op](Call &c) {
    auto [x, y] = c.operands();
    return c.onnx(op, {x, y});
  };
}

Rule logical(StringRef op) {
  return [op](Call &c) {
    Type boolean = c.b.getI1Type();
    return c.onnx(op, {c.b.convert(c.self(), boolean), c.b.convert(c.tensor("other"), boolean)});
  };
}

/// Integers are whole already.
template <typename Op>
Value rounding(Call &c) {
  return isFloat(c.self()) ? c.b.make<Op>(c.self()) : c.self();
}

Value round(Call &c) {
  double scale = std::pow(10.0, c.number("decimals", 0));
  return isFloat(c.self()) ? c.b.make<math::RoundEvenOp>(c.self() * scale) / scale : c.self();
}

/// `x`, times the argument `name` where there is one.
Expr scaled(Call &c, Expr x, StringRef name) {
  if (!c.has(name) || splatOf(c.tensor(name)) == 1.0)
    return x;
  return x * c.b.convert(c.reshape(c.tensor(name), {}), elementTypeOf(x));
}

Value add(Call &c) {
  auto [x, y] = c.operands();
  return elementTypeOf(x).isInteger(1) ? c.b.logicalOr(x, y) : x + scaled(c, y, "alpha");
}

Rule subtracting(StringRef first, StringRef second) {
  return [=](Call &c) {
    auto [x, y] = c.operands(first, second);
    return x - scaled(c, y, "alpha");
  };
}

/// Python's `//`. It starts from the exact remainder, since the quotient may round up to a whole.
Expr floorDivide(Builder &b, Expr x, Expr y) {
  Expr left = b.remainder(x, y);
  Expr roundedUp = b.logicalAnd(notEqual(left, 0.0), b.logicalXor(left < 0.0, y < 0.0));
  Expr correction = b.convert(roundedUp, elementTypeOf(x));
  if (!isFloat(x))
    return x / y - correction;
  Expr whole = b.make<math::RoundEvenOp>((x - left) / y) - correction;
  return b.select(equal(y, 0.0), b.make<math::FloorOp>(x / y), whole);
}

Expr divide(Call &c, StringRef rounding) {
  Builder &b = c.b;
  auto [x, y] = c.operands();
  if (rounding.empty())
    return b.convert(x, c.floatType()) / b.convert(y, c.floatType());
  if (rounding == "floor")
    return floorDivide(b, x, y);
  return isFloat(x) ? b.make<math::TruncOp>(x / y) : x / y;
}

Value fusedProduct(Call &c, bool divides) {
  SmallVector<Expr> x = c.promote({c.self(), c.tensor("tensor1"), c.tensor("tensor2")});
  return x[0] + scaled(c, divides ? x[1] / x[2] : x[1] * x[2], "value");
}

Value lerp(Call &c) {
  SmallVector<Expr> x = c.promote({c.self(), c.tensor("end"), c.tensor("weight")});
  return x[0] + x[2] * (x[1] - x[0]);
}

Value power(Call &c) {
  auto [x, y] = c.operands("self", "exponent");
  return c.onnx("Pow", {x, y});
}

/// A number is compared as what it is in the tensor's type.
Rule comparison(StringRef op) {
  return [op](Call &c) {
    auto [x, y] = c.operands();
    return c.onnx(op, {c.asOperand(x, "self"), c.asOperand(y, "other")});
  };
}

Value clamp(Call &c) {
  Expr x = c.self();
  for (auto [name, beyond] : {std::pair("min", Comparison::Less), {"max", Comparison::Greater}}) {
    if (!c.has(name))
      continue;
    SmallVector<Expr> both = c.promote({x, c.tensor(name)});
    Expr isBound = c.b.logicalOr(c.b.compare(beyond, both[0], both[1]), notEqual(both[1], both[1]));
    x = c.b.select(isBound, both[1], both[0]);
  }
  return x;
}

Value where(Call &c) {
  c.require(c.has("other"), "with only a condition, its result's shape depends on the data");
  auto [x, y] = c.operands();
  return c.onnx("Where", {c.tensor("condition"), x, y});
}

Value maskedFill(Call &c) {
  Expr value = c.b.convert(c.tensor("value"), elementTypeOf(c.self()));
  return c.onnx("Where", {c.tensor("mask"), value, c.self()});
}

Value replaceNonFinite(Call &c) {
  using Tensor = onnx::TensorProto;
  FileType type = c.fileTypeOf("self");
  double largest = type == Tensor::DOUBLE     ? std::numeric_limits<double>::max()
                   : type == Tensor::FLOAT16  ? 65504
                   : type == Tensor::BFLOAT16 ? 0x1.fep127
                                              : std::numeric_limits<float>::max();
  Expr x = c.self();
  if (!isFloat(x))
    return x;
  Expr y = c.b.select(notEqual(x, x), c.number("nan", 0), x);
  y = c.b.select(equal(x, HUGE_VAL), c.number("posinf", largest), y);
  return c.b.select(equal(x, -HUGE_VAL), c.number("neginf", -largest), y);
}

Expr arcsine(Builder &b, Expr x) {
  return 2.0 * b.make<math::AtanOp>(x / (1.0 + b.sqrt(1.0 - x * x)));
}

Value atan2(Call &c) {
  Builder &b = c.b;
  SmallVector<Expr> both = c.promote({c.floats("self"), c.floats("other")});
  Expr y = both[0];
  Expr x = both[1];
  Expr areInfinite = equal(b.minimum(b.abs(x), b.abs(y)), HUGE_VAL);
  x = b.select(areInfinite, b.sign(x), x);
  y = b.select(areInfinite, b.sign(y), y);
  // Dividing by the larger keeps the quotient, and its gradient, finite.
  Expr isSteep = b.abs(y) > b.abs(x);
  Expr divisor = b.select(isSteep, y, b.select(equal(x, 0.0), 1.0, x));
  Expr angle = b.make<math::AtanOp>(b.select(isSteep, x, y) / divisor);
  Expr halfTurn = b.select(y < 0.0, -std::numbers::pi, c.scalar(std::numbers::pi));
  return b.select(isSteep, 0.5 * halfTurn - angle, angle + b.select(x < 0.0, halfTurn, 0.0));
}

Value logit(Call &c) {
  Expr x = c.floats("self");
  if (c.has("eps"))
    x = c.onnx("Clip", {x, c.scalar(c.number("eps")), c.scalar(1 - c.number("eps"))});
  return c.b.log(x / (1.0 - x));
}

Value xlogy(Call &c) {
  SmallVector<Expr> x = c.promote({c.floats("self"), c.floats("other")});
  return x[0] * c.b.log(c.b.select(equal(x[0], 0.0), 1.0, x[1]));
}

Value logAddExp(Call &c) {
  SmallVector<Expr> x = c.promote({c.floats("self"), c.floats("other")});
  Expr gap = c.b.select(equal(x[0], x[1]), 0.0, c.b.abs(x[0] - x[1]));
  return c.b.maximum(x[0], x[1]) + c.b.make<math::Log1pOp>(c.b.exp(-gap));
}

void addFunctions(OpTable &table) {
  using namespace std::numbers;
  addRules(table,
           {
               {"sin", onnxOnFloats("Sin")},
               {"cos", onnxOnFloats("Cos")},
               {"tan", onnxOnFloats("Tan")},
               {"atan arctan", onnxOnFloats("Atan")},
               {"sinh", onnxOnFloats("Sinh")},
               {"cosh", onnxOnFloats("Cosh")},
               {"tanh", onnxOnFloats("Tanh")},
               {"exp", onnxOnFloats("Exp")},
               {"log", onnxOnFloats("Log")},
               {"sqrt", onnxOnFloats("Sqrt")},
               {"erf special_erf", onnxOnFloats("Erf")},
               {"reciprocal", onnxOnFloats("Reciprocal")},
               {"isnan", onnxOnFloats("IsNaN")},
               {"isinf", onnxOnFloats("IsInf")},
               {"isfinite", formula([](Builder &b, Expr x) { return b.abs(x) < HUGE_VAL; })},
               {"isneginf", formula([](Builder &, Expr x) { return equal(x, -HUGE_VAL); })},
               {"isposinf", formula([](Builder &, Expr x) { return equal(x, HUGE_VAL); })},
               {"rsqrt", formula([](Builder &b, Expr x) { return b.make<math::RsqrtOp>(x); })},
               {"expm1 special_expm1",
                formula([](Builder &b, Expr x) { return b.make<math::ExpM1Op>(x); })},
               {"log1p special_log1p",
                formula([](Builder &b, Expr x) { return b.make<math::Log1pOp>(x); })},
               {"exp2", formula([](Builder &b, Expr x) { return b.exp(x * ln2); })},
               {"log2", formula([](Builder &b, Expr x) { return b.log(x) / ln2; })},
               {"log10", formula([](Builder &b, Expr x) { return b.log(x) / ln10; })},
               {"erfc special_erfc",
                formula([](Builder &b, Expr x) { return b.make<math::ErfcOp>(x); })},
               {"frac", formula([](Builder &b, Expr x) { return x - b.make<math::TruncOp>(x); })},
               {"asin arcsin", formula(arcsine)},
               {"acos arccos", formula([](Builder &b, Expr x) { return pi / 2 - arcsine(b, x); })},
               {"atanh", formula([](Builder &b, Expr x) {
                  Expr above = b.make<math::Log1pOp>(x);
                  return 0.5 * (above - b.make<math::Log1pOp>(-x));
                })},
               {"atan2 arctan2", atan2},
               {"logit special_logit", logit},
               {"xlogy", xlogy},
               {"logaddexp", logAddExp},
               {"floor", rounding<math::FloorOp>},
               {"ceil", rounding<math::CeilOp>},
               {"trunc fix", rounding<math::TruncOp>},
               {"round", round},
               {"sym_floor",
                [](Call &c) { return c.b.convert(rounding<math::FloorOp>(c), c.b.getI64Type()); }},
               {"sym_ceil",
                [](Call &c) { return c.b.convert(rounding<math::CeilOp>(c), c.b.getI64Type()); }},
           });
}

} // namespace

void addArithmeticOps(OpTable &table) {
  addFunctions(table);
  addRules(
      table,
      {
          {"add", add},
          {"sub subtract", subtracting("self", "other")},
          {"rsub", subtracting("other", "self")},
          {"mul multiply", binary("Mul")},
          {"div divide true_divide", [](Call &c) { return divide(c, c.word("rounding_mode")); }},
          {"floor_divide", [](Call &c) { return divide(c, "floor"); }},
          {"remainder", binary("Mod")},
          {"fmod",
           [](Call &c) {
             auto [x, y] = c.operands();
             return c.b.remainder(x, y);
           }},
          {"pow", power},
          {"square", [](Call &c) { return c.self() * c.self(); }},
          {"neg negative", [](Call &c) { return -c.self(); }},
          {"abs absolute", [](Call &c) { return c.b.abs(c.self()); }},
          {"sign sgn", [](Call &c) { return c.b.sign(c.self()); }},
          {"addcmul", [](Call &c) { return fusedProduct(c, /*divides=*/false); }},
          {"addcdiv", [](Call &c) { return fusedProduct(c, /*divides=*/true); }},
          {"lerp", lerp},
          {"maximum", binary("Max")},
          {"minimum", binary("Min")},
          {"clamp clip clamp_min clamp_max", clamp},
          {"nan_to_num", replaceNonFinite},
          {"where", where},
          {"masked_fill", maskedFill},
          {"eq", comparison("Equal")},
          {"ne not_equal", [](Call &c) { return c.b.logicalNot(comparison("Equal")(c)); }},
          {"lt less", comparison("Less")},
          {"le less_equal", comparison("LessOrEqual")},
          {"gt greater", comparison("Greater")},
          {"ge greater_equal", comparison("GreaterOrEqual")},
          {"bitwise_and __and__", binary("And")},
          {"bitwise_or __or__", binary("Or")},
          {"bitwise_xor __xor__", binary("Xor")},
          {"bitwise_not", [](Call &c) { return c.onnx("Not", c.self()); }},
          {"logical_and", logical("And")},
          {"logical_or", logical("Or")},
          {"logical_xor", logical("Xor")},
          {"logical_not", [](Call &c) { return equal(c.self(), 0.0); }},
      });
}

} // namespace acc::importer::aten
