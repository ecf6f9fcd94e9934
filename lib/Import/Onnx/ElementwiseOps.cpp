#include "Node.h"

#include <numbers>

namespace acc::importer {

namespace {

template <typename Op>
Value unary(Node &n) {
  return n.b.make<Op>(n.floats(0));
}

/// A function of one float tensor.
Importer formula(Expr (*apply)(Node &, Builder &, Expr)) {
  return [apply](Node &n) -> Value { return apply(n, n.b, n.floats(0)); };
}

/// Folds any number of inputs, from the left.
template <typename X, typename Y>
Importer folding(Expr (Builder::*apply)(X, Y)) {
  return [apply](Node &n) {
    SmallVector<Value> inputs = n.alikeInputs();
    Value result = inputs.front();
    for (Value input : llvm::drop_begin(inputs))
      result = (n.b.*apply)(result, input);
    return result;
  };
}

std::pair<Expr, Expr> pairOf(Node &n) {
  n.require(n.proto.input_size() == 2, "it needs two inputs");
  SmallVector<Value> inputs = n.alikeInputs();
  return {n.b(inputs[0]), n.b(inputs[1])};
}

template <typename X, typename Y>
Importer logical(Expr (Builder::*apply)(X, Y)) {
  return [apply](Node &n) -> Value {
    auto [x, y] = pairOf(n);
    n.require(!isFloat(x), "its inputs cannot be floats");
    return (n.b.*apply)(x, y);
  };
}

bool isUnsigned64(Node &n) { return n.fileTypeOf(0) == onnx::TensorProto::UINT64; }

/// A uint64 as the int64 that orders as it does, and back.
Expr ordered(Node &n, Value x) {
  return isUnsigned64(n) ? n.b.logicalXor(x, n.b.integer(INT64_MIN)) : n.b(x);
}

Importer comparing(Comparison comparison) {
  return [comparison](Node &n) -> Value {
    auto [x, y] = pairOf(n);
    return n.b.compare(comparison, ordered(n, x), ordered(n, y));
  };
}

Importer choosing(Reduction extreme) {
  return [extreme](Node &n) -> Value {
    SmallVector<Value> inputs = n.alikeInputs();
    Value result = ordered(n, inputs.front());
    for (Value input : llvm::drop_begin(inputs))
      result = n.b.combine(extreme, result, ordered(n, input));
    return ordered(n, result);
  };
}

Value divide(Node &n) {
  auto [x, y] = pairOf(n);
  if (!isUnsigned64(n))
    return x / y;
  Shape shape = *broadcastShape(shapeOf(x), shapeOf(y));
  return n.b.make<arith::DivUIOp>(n.b.broadcastTo(x, shape), n.b.broadcastTo(y, shape));
}

Value logicalNot(Node &n) {
  n.require(!isFloat(n.input(0)), "its input cannot be floats");
  return n.b.logicalNot(n.input(0));
}

Value modulo(Node &n) {
  auto [x, y] = pairOf(n);
  if (isUnsigned64(n))
    return x - y * divide(n);
  Expr left = n.b.remainder(x, y);
  if (n.integer("fmod", 0) != 0)
    return left;
  Expr negative = left < 0.0;
  Expr signsDiffer = n.b.logicalXor(negative, y < 0.0);
  Expr wraps = n.b.logicalAnd(signsDiffer, notEqual(left, 0.0));
  return n.b.select(wraps, left + y, left);
}

/// Exact, by squaring, where a float would lose digits. With any other exponent the result either
/// overflows or is at most 1 in size, and `rounded` serves.
Expr integerPower(Builder &b, Expr base, Expr exponent, Expr rounded) {
  constexpr int bits = 6;
  Expr isExact = b.logicalAnd(exponent >= 0.0, exponent < static_cast<double>(1 << bits));
  Expr result = b.fullLike(base, 1);
  for (int bit = 0; bit < bits; ++bit) {
    result = b.select(equal(b.remainder(exponent, 2.0), 0.0), result, result * base);
    exponent = exponent / 2.0;
    base = base * base;
  }
  return b.select(isExact, result, rounded);
}

Value power(Node &n) {
  Expr base = n.input(0);
  Type element = isFloat(base) ? elementTypeOf(base) : n.b.getF64Type();
  Expr exponent = n.b.convert(n.input(1), element);
  n.require(broadcastShape(shapeOf(base), shapeOf(exponent)).has_value(),
            "its shapes do not broadcast");
  Expr result = n.b.power(n.b.convert(base, element), exponent);
  if (isFloat(base))
    return result;
  Expr rounded = n.b.convert(n.b.make<math::RoundEvenOp>(result), elementTypeOf(base));
  return isFloat(n.input(1))
             ? rounded
             : integerPower(n.b, base, n.b.convert(n.input(1), n.b.getI64Type()), rounded);
}

Value where(Node &n) {
  Expr condition = n.b.convert(n.input(0), n.b.getI1Type());
  Expr x = n.input(1);
  Expr y = n.input(2);
  std::optional<Shape> shape = broadcastShape(shapeOf(x), shapeOf(y));
  n.require(shape && broadcastShape(*shape, shapeOf(condition)), "its shapes do not broadcast");
  n.require(elementTypeOf(x) == elementTypeOf(y), "its inputs differ in type");
  return n.b.select(condition, x, y);
}

/// Selects, unlike minimum and maximum, pass the whole gradient at the bounds, as PyTorch does.
Expr clamp(Builder &b, Expr x, std::optional<Term> least, std::optional<Term> most) {
  if (least)
    x = b.select(x < *least, *least, x);
  return most ? b.select(x > *most, *most, x) : x;
}

Value clip(Node &n) {
  Expr x = n.input(0);
  auto bound = [&](int index, StringRef name) -> std::optional<Term> {
    if (n.has(index))
      return n.broadcastTo(n.b.convert(n.input(index), elementTypeOf(x)), shapeOf(x));
    return n.attribute(name) ? std::optional<Term>(n.number(name, 0)) : std::nullopt;
  };
  std::optional<Term> least = bound(1, "min");
  return clamp(n.b, x, least, bound(2, "max"));
}

Expr leaky(Builder &b, Expr x, Value negativePart) { return b.select(x > 0.0, x, negativePart); }

/// exp(x) - 1 where x is negative. The other elements must not overflow, or their gradient is NaN.
Expr saturated(Builder &b, Expr x) { return b.make<math::ExpM1Op>(b.select(x > 0.0, 0.0, x)); }

Expr gelu(Node &n, Builder &b, Expr x) {
  Expr half = 0.5 * x;
  if (n.word("approximate", "none") != "tanh")
    return half * (1.0 + b.make<math::ErfOp>(x * (1 / std::numbers::sqrt2)));
  Expr inner = x + 0.044715 * (x * x * x);
  return half * (1.0 + b.tanh(std::sqrt(2 / std::numbers::pi) * inner));
}

Value castTo(Node &n, FileType type) { return n.castResult(n.input(0), n.fileTypeOf(0), type); }

Value identity(Node &n) {
  bool detaches = n.torchCall().contains("aten.detach");
  return detaches ? n.b.stopGradient(n.input(0)) : n.input(0);
}

Value isInfinite(Node &n) {
  Expr x = n.floats(0);
  Expr found = n.b.full(shapeOf(x), n.b.getI1Type(), 0);
  for (auto [name, infinity] :
       {std::pair("detect_positive", HUGE_VAL), {"detect_negative", -HUGE_VAL}})
    if (n.integer(name, 1) != 0)
      found = n.b.logicalOr(equal(x, infinity), found);
  return found;
}

void addActivations(OpTable &table) {
  table.insert({
      {"Sigmoid", formula([](Node &, Builder &b, Expr x) { return b.sigmoid(x); })},
      {"Softplus", formula([](Node &, Builder &b, Expr x) { return b.softplus(x); })},
      {"Softsign", formula([](Node &, Builder &b, Expr x) { return x / (1.0 + b.abs(x)); })},
      {"Mish", formula([](Node &, Builder &b, Expr x) { return x * b.tanh(b.softplus(x)); })},
      {"Gelu", formula(gelu)},
      {"Relu", [](Node &n) { return n.b.select(n.input(0) <= 0.0, 0.0, n.input(0)); }},
      {"LeakyRelu", formula([](Node &n, Builder &b, Expr x) {
         return leaky(b, x, n.number("alpha", 0.01) * x);
       })},
      {"PRelu", formula([](Node &n, Builder &b, Expr x) {
         return leaky(b, x, x * n.broadcastTo(n.floats(1), shapeOf(x)));
       })},
      {"Elu", formula([](Node &n, Builder &b, Expr x) {
         return leaky(b, x, n.number("alpha", 1) * saturated(b, x));
       })},
      {"Celu", formula([](Node &n, Builder &b, Expr x) {
         return leaky(b, x, n.number("alpha", 1) * saturated(b, x / n.number("alpha", 1)));
       })},
      {"Selu", formula([](Node &n, Builder &b, Expr x) {
         return n.number("gamma", 1.0507009873554805) *
                leaky(b, x, n.number("alpha", 1.6732632423543772) * saturated(b, x));
       })},
      {"HardSigmoid", formula([](Node &n, Builder &b, Expr x) {
         return clamp(b, x * n.number("alpha", 0.2) + n.number("beta", 0.5), 0.0, 1.0);
       })},
      {"HardSwish",
       formula([](Node &, Builder &b, Expr x) { return x * clamp(b, x / 6.0 + 0.5, 0.0, 1.0); })},
  });
}

} // namespace

void addElementwiseOps(OpTable &table) {
  addActivations(table);
  table.insert({
      {"Add", folding(&Builder::add)},
      {"Sum", folding(&Builder::add)},
      {"Mean", [](Node &n) { return n.b(n.call("Sum", n.allInputs())[0]) / n.proto.input_size(); }},
      {"Sub", folding(&Builder::subtract)},
      {"Mul", folding(&Builder::multiply)},
      {"Div", divide},
      {"Max", choosing(Reduction::Max)},
      {"Min", choosing(Reduction::Min)},
      {"Mod", modulo},
      {"Pow", power},
      {"And", logical(&Builder::logicalAnd)},
      {"Or", logical(&Builder::logicalOr)},
      {"Xor", logical(&Builder::logicalXor)},
      {"Not", logicalNot},
      {"BitwiseAnd", logical(&Builder::logicalAnd)},
      {"BitwiseOr", logical(&Builder::logicalOr)},
      {"BitwiseXor", logical(&Builder::logicalXor)},
      {"BitwiseNot", logicalNot},
      {"Equal", comparing(Comparison::Equal)},
      {"Less", comparing(Comparison::Less)},
      {"LessOrEqual", comparing(Comparison::LessEqual)},
      {"Greater", comparing(Comparison::Greater)},
      {"GreaterOrEqual", comparing(Comparison::GreaterEqual)},
      {"Where", where},
      {"Clip", clip},
      {"Cast", [](Node &n) { return castTo(n, static_cast<FileType>(n.integer("to", 0))); }},
      {"CastLike", [](Node &n) { return castTo(n, n.fileTypeOf(1)); }},
      {"Identity", identity},
      {"IsInf", isInfinite},
      {"IsNaN", formula([](Node &, Builder &, Expr x) { return notEqual(x, x); })},
      {"Neg", [](Node &n) { return n.b.negate(n.input(0)); }},
      {"Abs", [](Node &n) { return n.b.abs(n.input(0)); }},
      {"Sign", [](Node &n) { return n.b.sign(n.input(0)); }},
      {"Reciprocal", formula([](Node &, Builder &, Expr x) { return 1.0 / x; })},
      {"Floor", unary<math::FloorOp>},
      {"Ceil", unary<math::CeilOp>},
      {"Round", unary<math::RoundEvenOp>},
      {"Sqrt", unary<math::SqrtOp>},
      {"Exp", unary<math::ExpOp>},
      {"Log", unary<math::LogOp>},
      {"Erf", unary<math::ErfOp>},
      {"Tanh", unary<math::TanhOp>},
      {"Sin", unary<math::SinOp>},
      {"Cos", unary<math::CosOp>},
      {"Atan", unary<math::AtanOp>},
      {"Tan", formula([](Node &, Builder &b, Expr x) {
         Expr sine = b.make<math::SinOp>(x);
         return sine / b.make<math::CosOp>(x);
       })},
      {"Sinh", formula([](Node &, Builder &b, Expr x) {
         Expr rising = b.make<math::ExpM1Op>(x);
         return 0.5 * (rising - b.make<math::ExpM1Op>(-x));
       })},
      {"Cosh", formula([](Node &, Builder &b, Expr x) {
         Expr rising = b.exp(x);
         return 0.5 * (rising + b.exp(-x));
       })},
  });
}

} // namespace acc::importer
