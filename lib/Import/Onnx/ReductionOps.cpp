#include "Node.h"

namespace acc::importer {

namespace {

Value keepingDims(Node &n, Value reduced, Value x, ArrayRef<int64_t> dims) {
  return n.integer("keepdims", 1) == 0 ? reduced : withReducedDims(n.b, reduced, x, dims);
}

using Reducer = Expr (*)(Builder &, Expr, ArrayRef<int64_t>);

Importer reducing(Reducer reduce, bool needsFloats = false) {
  return [=](Node &n) {
    Expr x = needsFloats ? n.floats(0) : n.input(0);
    Dims dims = n.axes(n.list(1, "axes").value_or(Dims()), rankOf(x));
    if (dims.empty() && n.integer("noop_with_empty_axes", 0) == 0)
      dims = dimRange(0, rankOf(x));
    return keepingDims(n, reduce(n.b, x, dims), x, dims);
  };
}

template <Reduction Kind>
Expr plainly(Builder &b, Expr x, ArrayRef<int64_t> dims) {
  return b.reduce(Kind, x, dims);
}

Expr euclideanNorm(Builder &b, Expr x, ArrayRef<int64_t> dims) {
  return root(b, b.sum(x * x, dims));
}

Expr logSumExp(Builder &b, Expr x, ArrayRef<int64_t> dims) {
  Expr largest = b.stopGradient(b.reduce(Reduction::Max, x, dims));
  largest = b.select(b.abs(largest) < HUGE_VAL, largest, 0.0);
  return b.log(b.sum(b.exp(x - b.spread(largest, x, dims)), dims)) + largest;
}

Importer locating(Reduction extreme) {
  return [extreme](Node &n) {
    Builder &b = n.b;
    Expr x = n.input(0);
    int64_t dim = n.axis(n.integer("axis", 0), rankOf(x));
    bool last = n.integer("select_last_index", 0) != 0;
    // A NaN is the extreme at either end.
    Expr isExtreme =
        b.logicalOr(equal(x, b.spread(b.reduce(extreme, x, dim), x, dim)), notEqual(x, x));
    Expr candidates = b.select(isExtreme, b.iota(shapeOf(x), dim),
                               last ? 0.0 : static_cast<double>(shapeOf(x)[dim] - 1));
    return keepingDims(n, b.reduce(last ? Reduction::Max : Reduction::Min, candidates, dim), x,
                       dim);
  };
}

/// A masked sum for each element: quadratic in the axis, but never stored.
Value cumulativeSum(Node &n) {
  Builder &b = n.b;
  Expr x = n.input(0);
  int64_t dim = n.axis(static_cast<int64_t>(std::clamp(n.knownNumber(1), -1e9, 1e9)), rankOf(x));
  Shape pairs(shapeOf(x));
  pairs.insert(pairs.begin() + dim, shapeOf(x)[dim]);
  Expr source = b.iota(pairs, dim);
  Expr destination = b.iota(pairs, dim + 1);
  if (n.integer("reverse", 0) != 0)
    std::swap(source, destination);
  Expr counts = n.integer("exclusive", 0) != 0 ? source < destination : source <= destination;
  return b.sum(b.select(counts, b.broadcast(x, pairs, otherDims(dim + 1, rankOf(x) + 1)), 0.0),
               dim);
}

/// Ranks each element by counting those that beat it: quadratic in the axis, but never stored.
Value topK(Node &n) {
  Builder &b = n.b;
  Expr x = n.input(0);
  int64_t dim = n.axis(n.integer("axis", -1), rankOf(x));
  double count = n.has(1) ? n.knownNumber(1) : static_cast<double>(n.integer("k", 0));
  n.require(count >= 0 && count <= static_cast<double>(shapeOf(x)[dim]), "it cannot take ", count,
            " of ", shapeOf(x)[dim]);
  Shape pairs(shapeOf(x));
  pairs.insert(pairs.begin() + dim, shapeOf(x)[dim]);
  Dims alongFirst = otherDims(dim + 1, rankOf(x) + 1);
  Expr rival = b.broadcast(x, pairs, alongFirst);
  Expr own = b.broadcast(x, pairs, otherDims(dim, rankOf(x) + 1));
  Expr rivalPlace = b.iota(pairs, dim);
  Expr isEarlier = rivalPlace < b.iota(pairs, dim + 1);
  auto [upper, lower] =
      n.integer("largest", 1) != 0 ? std::pair(rival, own) : std::pair(own, rival);
  // NaN is above every number.
  auto isAtLeast = [&](Expr one, Expr other) {
    return b.logicalOr(one >= other, notEqual(one, one));
  };
  Expr beats = b.select(isEarlier, isAtLeast(upper, lower), b.logicalNot(isAtLeast(lower, upper)));
  Expr ranks = b.sum(b.convert(beats, b.getI64Type()), dim);

  pairs[dim + 1] = static_cast<int64_t>(count);
  Expr place = b.iota(pairs, dim + 1);
  Expr hasPlace = equal(place, b.broadcast(ranks, pairs, alongFirst));
  Expr indices = b.reduce(Reduction::Max, b.select(hasPlace, b.iota(pairs, dim), 0.0), dim);
  n.setOutput(1, indices);
  return b.gather(x, indices, withSize(dimRange(0, rankOf(x)), dim, -1), shapeOf(indices));
}

} // namespace

Expr withReducedDims(Builder &b, Value reduced, Value x, ArrayRef<int64_t> dims) {
  Shape shape(shapeOf(x));
  for (int64_t dim : dims)
    shape[dim] = 1;
  return b.reshape(reduced, shape);
}

Expr root(Builder &b, Expr x, double order) {
  Expr isZero = equal(x, 0.0);
  return b.select(isZero, 0.0, b.power(b.select(isZero, 1.0, x), 1 / order));
}

void addReductionOps(OpTable &table) {
  using Over = ArrayRef<int64_t>;
  table.insert({
      {"ReduceSum", reducing(plainly<Reduction::Sum>)},
      {"ReduceMax", reducing(plainly<Reduction::Max>)},
      {"ReduceMin", reducing(plainly<Reduction::Min>)},
      {"ReduceProd", reducing(plainly<Reduction::Product>)},
      {"ReduceMean", reducing([](Builder &b, Expr x, Over dims) { return b.mean(x, dims); })},
      {"ReduceL1", reducing([](Builder &b, Expr x, Over dims) { return b.sum(b.abs(x), dims); })},
      {"ReduceSumSquare",
       reducing([](Builder &b, Expr x, Over dims) { return b.sum(x * x, dims); })},
      {"ReduceL2", reducing(euclideanNorm, /*needsFloats=*/true)},
      {"ReduceLogSumExp", reducing(logSumExp, /*needsFloats=*/true)},
      {"ArgMax", locating(Reduction::Max)},
      {"ArgMin", locating(Reduction::Min)},
      {"TopK", topK},
      {"CumSum", cumulativeSum},
  });
}

} // namespace acc::importer
