// Ops that make tensors from sizes and numbers, random ones included, and conversions.

#include "Call.h"

#include <numbers>

namespace acc::importer::aten {

namespace {

/// Broadcasts `x` to the argument `size`, or without one to the shape of `self`.
Expr sized(Call &c, Value x) {
  return c.has("size") ? c.onnx("Expand", {x, c.sizes("size")}) : c.expandAs(x, c.self());
}

Rule filledWith(double value) {
  return [value](Call &c) {
    return sized(c, c.castResult(c.scalar(value), plainType(c.floatType()), "self"));
  };
}

Rule filledFrom(StringRef name) {
  return [name](Call &c) {
    return sized(c, c.castResult(c.tensor(name), c.fileTypeOf(name), "self"));
  };
}

Value arange(Call &c) {
  SmallVector<Value> bounds{c.has("start") ? c.exact("start") : c.b.integer(0), c.exact("end"),
                            c.has("step") ? c.exact("step") : c.b.integer(1)};
  // PyTorch counts the steps in float64, whatever the result's type.
  bool isReal = llvm::any_of(bounds, isFloat);
  for (Value &bound : bounds)
    bound = c.b.convert(bound, isReal ? Type(c.b.getF64Type()) : c.b.getI64Type());
  return c.b.convert(c.onnx("Range", bounds), c.dtype(isReal ? c.floatType() : c.b.getI64Type()));
}

Value linspace(Call &c) {
  int64_t steps = c.integer("steps");
  checkShape(steps, "its result");
  auto [start, end] = std::pair(c.reshape(c.floats("start"), {}), c.reshape(c.floats("end"), {}));
  Expr step = (end - start) / static_cast<double>(std::max<int64_t>(steps - 1, 1));
  Expr points = c.b.convert(c.b.iota(steps, 0), c.floatType()) * step + start;
  return points;
}

Value eye(Call &c) {
  auto range = [&](StringRef name) {
    return c.onnx("Range", {c.b.integer(0), c.tensor(name), c.b.integer(1)});
  };
  Expr isDiagonal = equal(c.unsqueeze(range("n"), 1), range(c.has("m") ? "m" : "n"));
  return c.b.convert(isDiagonal, c.floatType());
}

Value convert(Call &c) { return c.castResult(c.self(), c.fileTypeOf("self"), "other"); }

Rule toNumber(Type (*type)(Call &)) {
  return [type](Call &c) { return c.b.convert(c.reshape(c.exact("self"), {}), type(c)); };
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
  Type drawn = RankedTensorType::get(shapeOf(zeros), b.getF32Type());
  return zeros +
         b.convert(b.make<RandomOp>(drawn, keys, b.linearIndex(shapeOf(zeros))), c.floatType());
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
  return c.castResult(c.b.convert(drawn, c.b.getI64Type()), onnx::TensorProto::INT64, "self");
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
          {"Int IntImplicit", toNumber([](Call &c) -> Type { return c.b.getI64Type(); })},
          {"Float FloatImplicit", toNumber([](Call &c) { return c.floatType(); })},
          {"Bool", toNumber([](Call &c) -> Type { return c.b.getI1Type(); })},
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
