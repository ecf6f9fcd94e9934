// Reductions, scans and sorting.

#include "Call.h"

namespace acc::importer::aten {

namespace {

Expr keepingDims(Call &c, Value reduced, Value x, ArrayRef<int64_t> dims) {
  return c.flag("keepdim") ? withReducedDims(c.b, reduced, x, dims) : c.b(reduced);
}

using Reducer = Expr (*)(Call &, Expr, ArrayRef<int64_t>);

Expr reduce(Call &c, Expr x, Reducer reducer) {
  Dims dims = c.reducedDims(x);
  return keepingDims(c, reducer(c, x, dims), x, dims);
}

template <Reduction Kind>
Expr plainly(Call &c, Expr x, ArrayRef<int64_t> dims) {
  return c.b.reduce(Kind, x, dims);
}

Expr mean(Call &c, Expr x, ArrayRef<int64_t> dims) { return c.b.mean(x, dims); }

Expr logSumExp(Call &c, Expr x, ArrayRef<int64_t> dims) {
  return c.onnx("ReduceLogSumExp", {x, c.vector(dims)}, integerAttribute("keepdims", 0));
}

Expr variance(Call &c, Expr x, ArrayRef<int64_t> dims) {
  Builder &b = c.b;
  Expr count = b.count(x, dims);
  double correction = c.number("correction", c.number("unbiased", 1));
  Expr centered = x - b.spread(b.mean(x, dims), x, dims);
  return b.sum(centered * centered, dims) / (b.convert(count, c.floatType()) - correction);
}

Expr deviation(Call &c, Expr x, ArrayRef<int64_t> dims) { return root(c.b, variance(c, x, dims)); }

Expr norm(Call &c, Expr x, ArrayRef<int64_t> dims) {
  return vectorNorm(c, x, c.number("p", c.number("ord", 2)), dims);
}

Rule onFloats(Reducer reducer) {
  return [reducer](Call &c) { return reduce(c, c.floats("self"), reducer); };
}

Rule withMean(Reducer reducer) {
  return [reducer](Call &c) { return c.results({onFloats(reducer)(c), onFloats(mean)(c)}); };
}

/// `self` in the type in which PyTorch sums it.
Expr summand(Call &c) {
  return c.b.convert(c.self(), c.dtype(isFloat(c.self()) ? c.floatType() : c.b.getI64Type()));
}

Expr truth(Call &c) { return c.b.convert(c.self(), c.b.getI1Type()); }

Expr locate(Call &c, Reduction extreme) {
  Expr x = c.has("dim") ? c.self() : c.reshape(c.self(), {-1});
  return c.onnx(extreme == Reduction::Max ? "ArgMax" : "ArgMin",
                elementTypeOf(x).isInteger(1) ? c.b.convert(x, c.b.getI32Type()) : x,
                {integerAttribute("axis", c.integer("dim", 0)), integerAttribute("keepdims", 0)});
}

template <Reduction Kind>
Value placeOfExtreme(Call &c) {
  return keepingDims(c, locate(c, Kind), c.self(), c.reducedDims(c.self()));
}

/// `max` and `min` compare two tensors, reduce one, or find entries, whose gradient is not shared.
template <Reduction Kind>
Value extreme(Call &c) {
  if (c.has("other")) {
    auto [x, y] = c.operands();
    return c.b.combine(Kind, x, y);
  }
  Expr x = c.self();
  if (!c.has("dim"))
    return reduce(c, x, plainly<Kind>);
  int64_t dim = c.dim(x);
  Expr places = locate(c, Kind);
  Expr isChosen = equal(c.b.iota(shapeOf(x), dim), c.b.spread(places, x, dim));
  Expr values = c.b.sum(c.b.select(isChosen, x, 0.0), dim);
  return c.results({keepingDims(c, values, x, dim), keepingDims(c, places, x, dim)});
}

template <Reduction Kind>
Value runningTotal(Call &c) {
  Expr x = summand(c);
  return rankOf(x) == 0 ? x : c.b.cumulate(Kind, x, c.dim(x));
}

template <Reduction Kind>
Value runningExtreme(Call &c) {
  Expr x = c.self();
  if (rankOf(x) == 0)
    return c.results({x, c.b.integer(0)});
  Expr extremes = c.b.cumulate(Kind, x, c.dim(x));
  return c.results({extremes, c.b.placesOfExtremes(x, extremes, c.dim(x))});
}

SmallVector<Value> top(Call &c, int64_t count, bool largest) {
  return c.node.call(
      "TopK", {c.self(), c.vector(count)},
      {integerAttribute("axis", c.dim(c.self())), integerAttribute("largest", largest ? 1 : 0)}, 2);
}

SmallVector<Value> sorted(Call &c) {
  return top(c, shapeOf(c.self())[c.dim(c.self())], c.flag("descending"));
}

/// How many boundaries lie below each element.
Value bucketize(Call &c) {
  c.require(rankOf(c.tensor("boundaries")) == 1, "its boundaries must be a vector");
  SmallVector<Expr> x = c.promote({c.unsqueeze(c.self(), -1), c.tensor("boundaries")});
  Expr isBelow = c.b.logicalNot(c.flag("right") ? x[1] > x[0] : x[1] >= x[0]);
  return c.b.sum(c.b.convert(isBelow, c.b.getI64Type()), rankOf(c.self()));
}

Value linalgNorm(Call &c) {
  c.require(!c.has("ord") || c.word("ord") == "fro" || c.reducedDims(c.self()).size() == 1,
            "of a matrix's norms, only Frobenius's is supported");
  return reduce(c, c.floats("self"), [](Call &call, Expr x, ArrayRef<int64_t> dims) {
    return vectorNorm(call, x, call.word("ord") == "fro" ? 2 : call.number("ord", 2), dims);
  });
}

} // namespace

Expr vectorNorm(Call &c, Expr x, double order, ArrayRef<int64_t> dims) {
  Builder &b = c.b;
  if (std::isinf(order))
    return b.reduce(order > 0 ? Reduction::Max : Reduction::Min, b.abs(x), dims);
  if (order == 0)
    return b.sum(b.convert(notEqual(x, 0.0), c.floatType()), dims);
  if (order == 1)
    return b.sum(b.abs(x), dims);
  return root(b, b.sum(order == 2 ? x * x : b.power(b.abs(x), order), dims), order);
}

void addReductionOps(OpTable &table) {
  using enum Reduction;
  addRules(
      table,
      {
          {"sum", [](Call &c) { return reduce(c, summand(c), plainly<Sum>); }},
          {"prod", [](Call &c) { return reduce(c, summand(c), plainly<Product>); }},
          {"amax", [](Call &c) { return reduce(c, c.self(), plainly<Max>); }},
          {"amin", [](Call &c) { return reduce(c, c.self(), plainly<Min>); }},
          {"any", [](Call &c) { return reduce(c, truth(c), plainly<Sum>); }},
          {"all",
           [](Call &c) {
             return c.b.logicalNot(reduce(c, c.b.logicalNot(truth(c)), plainly<Sum>));
           }},
          {"count_nonzero",
           [](Call &c) {
             return reduce(c, c.b.convert(truth(c), c.b.getI64Type()), plainly<Sum>);
           }},
          {"mean", onFloats(mean)},
          {"logsumexp special_logsumexp", onFloats(logSumExp)},
          {"var", onFloats(variance)},
          {"std", onFloats(deviation)},
          {"var_mean", withMean(variance)},
          {"std_mean", withMean(deviation)},
          {"norm frobenius_norm linalg_vector_norm", onFloats(norm)},
          {"linalg_norm", linalgNorm},
          {"max", extreme<Max>},
          {"min", extreme<Min>},
          {"argmax", placeOfExtreme<Max>},
          {"argmin", placeOfExtreme<Min>},
          {"cumsum", runningTotal<Sum>},
          {"cumprod", runningTotal<Product>},
          {"cummax", runningExtreme<Max>},
          {"cummin", runningExtreme<Min>},
          {"topk", [](Call &c) { return c.results(top(c, c.integer("k"), c.flag("largest"))); }},
          {"sort", [](Call &c) { return c.results(sorted(c)); }},
          {"argsort", [](Call &c) { return sorted(c)[1]; }},
          {"bucketize", bucketize},
      });
}

} // namespace acc::importer::aten
