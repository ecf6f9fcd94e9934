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

Value cumulativeSum(Node &n) {
  Expr x = n.input(0);
  int64_t dim = n.axis(static_cast<int64_t>(std::clamp(n.knownNumber(1), -1e9, 1e9)), rankOf(x));
  bool reverse = n.integer("reverse", 0) != 0;
  if (n.integer("exclusive", 0) != 0)
    x = n.b.shift(x, dim, reverse);
  return n.b.cumulate(Reduction::Sum, x, dim, reverse);
}

Value topK(Node &n) {
  Expr x = n.input(0);
  int64_t dim = n.axis(n.integer("axis", -1), rankOf(x));
  double count = n.has(1) ? n.knownNumber(1) : static_cast<double>(n.integer("k", 0));
  n.require(count >= 0 && count <= static_cast<double>(shapeOf(x)[dim]), "it cannot take ", count,
            " of ", shapeOf(x)[dim]);
  Expr places = n.b.sort(x, dim, static_cast<int64_t>(count), n.integer("largest", 1) != 0);
  n.setOutput(1, places);
  return n.b.takeAlong(x, places, dim);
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
