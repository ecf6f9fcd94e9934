// Ops that make tensors from sizes and numbers, random ones included, and conversions.

#include "Call.h"

#include <numbers>

namespace acc::importer::aten {

namespace {

/// Broadcasts `x` to the argument `size`, or without one to the shape of `self`.
Expr sized(Call &c, Value x) {
  return c.has("size") ? c.onnx("Expand", {x, c.sizes("size")}) : c.expandAs(x, c.self());
}

Type resultType(Call &c, Type absent) {
  return c.dtype(c.has("self") ? elementTypeOf(c.self()) : absent);
}

Rule filledWith(double value) {
  return
      [value](Call &c) { return sized(c, c.b.full({}, resultType(c, c.b.getF32Type()), value)); };
}

Rule filledFrom(StringRef name) {
  return [name](Call &c) {
    Expr value = c.tensor(name);
    return sized(c, c.b.convert(value, resultType(c, elementTypeOf(value))));
  };
}

Value arange(Call &c) {
  Value start = c.has("start") ? c.tensor("start") : c.b.integer(0);
  Value step = c.has("step") ? c.tensor("step") : c.b.integer(1);
  SmallVector<Expr> bounds = c.promote({start, c.tensor("end"), step});
  Expr range = c.onnx("Range", {bounds[0], bounds[1], bounds[2]});
  return c.b.convert(range, c.dtype(elementTypeOf(range)));
}

Value linspace(Call &c) {
  int64_t steps = c.integer("steps");
  checkShape(steps, "its result");
  auto [start, end] = std::pair(c.reshape(c.floats("start"), {}), c.reshape(c.floats("end"), {}));
  Expr step = (end - start) / static_cast<double>(std::max<int64_t>(steps - 1, 1));
  Expr points = c.b.convert(c.b.iota(steps, 0), c.b.getF32Type()) * step + start;
  return c.b.convert(points, c.dtype(c.b.getF32Type()));
}

Value eye(Call &c) {
  auto range = [&](StringRef name) {
    return c.onnx("Range", {c.b.integer(0), c.tensor(name), c.b.integer(1)});
  };
  Expr isDiagonal = equal(c.unsqueeze(range("n"), 1), range(c.has("m") ? "m" : "n"));
  return c.b.convert(isDiagonal, c.dtype(c.b.getF32Type()));
}

Value convert(Call &c) {
  Expr x = c.self();
  Type type = c.dtype(elementTypeOf(c.has("other") ? c.tensor("other") : x));
  return c.b.convert(x, type);
}

Rule toNumber(Type (*type)(Builder &)) {
  return [type](Call &c) { return c.b.convert(c.reshape(c.self(), {}), type(c.b)); };
}

/// A list of numbers, some of which may be sizes, in their common type.
Expr listed(Call &c, StringRef name) {
  SmallVector<Value> entries = c.tensors(name);
  if (entries.empty())
    return c.tensor(name);
  return c.concat(
      llvm::map_to_vector(c.promote(entries), [&](Expr x) -> Value { return c.reshape(x, {1}); }),
      0);
}

Value literal(Call &c) {
  Expr x = c.has("data") ? listed(c, "data") : c.tensor(c.has("t") ? "t" : "s");
  return c.b.convert(x, c.dtype(c.has("s") ? c.b.getF32Type() : elementTypeOf(x)));
}

/// In [0, 1), and like a dropout mask a function of the seed, the step and the element's index.
Expr uniform(Call &c) {
  Builder &b = c.b;
  Expr zeros = sized(c, c.scalar(0));
  Value keys = b.broadcastTo(b.randomKey(c.node.scope.randomStreams++), shapeOf(zeros));
  return zeros + b.make<RandomOp>(zeros.getType(), keys, b.linearIndex(shapeOf(zeros), 0));
}

/// By Box and Muller's transform.
Expr normal(Call &c) {
  Expr radius = c.b.sqrt(-2.0 * c.b.log(1.0 - uniform(c)));
  return radius * c.b.make<math::CosOp>(2 * std::numbers::pi * uniform(c));
}

/// Evaluation takes the mean, so that hand-written dropout, such as stochastic depth, is off.
Value bernoulli(Call &c) {
  Expr chance = c.b.stopGradient(c.expandAs(c.floats(c.has("p") ? "p" : "self"), c.self()));
  Type type = elementTypeOf(c.self());
  if (!c.node.scope.training && isa<FloatType>(type))
    return chance;
  return c.b.convert(uniform(c) < chance, type);
}

Value randomInteger(Call &c) {
  double low = c.number("low", 0);
  Expr drawn = c.b.make<math::FloorOp>(uniform(c) * (c.number("high") - low)) + low;
  return c.b.convert(drawn, resultType(c, c.b.getI64Type()));
}

} // namespace

void addCreationOps(OpTable &table) {
  addRules(
      table,
      {
          {"zeros zeros_like new_zeros zero", filledWith(0)},
          {"empty empty_like new_empty empty_strided empty_permuted", filledWith(0)},
          {"ones ones_like new_ones", filledWith(1)},
          {"full full_like new_full", filledFrom("fill_value")},
          {"fill", filledFrom("value")},
          {"copy", filledFrom("src")},
          {"scalar_tensor tensor as_tensor", literal},
          {"arange", arange},
          {"linspace", linspace},
          {"eye", eye},
          {"to _to_copy type_as", convert},
          {"Int IntImplicit", toNumber([](Builder &b) -> Type { return b.getI64Type(); })},
          {"Float FloatImplicit", toNumber([](Builder &b) -> Type { return b.getF32Type(); })},
          {"Bool", toNumber([](Builder &b) -> Type { return b.getI1Type(); })},
          {"item _local_scalar_dense ScalarImplicit",
           [](Call &c) { return c.b.stopGradient(c.reshape(c.self(), {})); }},
          {"rand rand_like", uniform},
          {"uniform",
           [](Call &c) {
             return uniform(c) * (c.number("to") - c.number("from")) + c.number("from");
           }},
          {"randn randn_like", normal},
          {"normal", [](Call &c) { return normal(c) * c.number("std") + c.number("mean"); }},
          {"exponential", [](Call &c) { return c.b.log(1.0 - uniform(c)) / -c.number("lambd"); }},
          {"randint randint_like", randomInteger},
          {"bernoulli", bernoulli},
      });
}

} // namespace acc::importer::aten
