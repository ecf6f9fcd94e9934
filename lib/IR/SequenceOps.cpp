#include "Rules.h"

namespace acc {

namespace {

/// Calls `visit` with the row-major positions of each line along `dim`, in `shape` and in `other`.
void forEachLine(ArrayRef<int64_t> shape, ArrayRef<int64_t> other, int64_t dim,
                 function_ref<void(Dims, Dims)> visit) {
  forEachIndex(withSize(shape, dim, 1), [&](ArrayRef<int64_t> first) {
    auto lineIn = [&](ArrayRef<int64_t> sizes) {
      return llvm::map_to_vector(dimRange(0, sizes[dim]), [&](int64_t place) {
        return positionOf(withSize(first, dim, place), sizes);
      });
    };
    visit(lineIn(shape), lineIn(other));
  });
}

} // namespace

//===--- Cumulate -----------------------------------------------------------------------------===//

LogicalResult CumulateOp::verify() { return verifyDims(*this, getDim(), rankOf(getInput())); }

Value CumulateOp::gradient(Builder &b, unsigned operand, Expr g) {
  auto dim = static_cast<int64_t>(getDim());
  Expr x = b(getInput());
  auto sumOfLater = [&](Value terms) {
    return b.cumulate(Reduction::Sum, terms, dim, !getReverse());
  };
  if (getKind() == Reduction::Sum)
    return sumOfLater(g);
  if (getKind() != Reduction::Product)
    return b.make<ScatterOp>(b.fullLike(x, 0), g,
                             ValueRange{b.placesOfExtremes(x, getResult(), dim, getReverse())},
                             withSize(dimRange(0, rankOf(x)), dim, -1));
  // Nothing is divided by zero: the first zero gets the products without it, and what follows none.
  Expr isZero = equal(x, 0.0);
  Expr zeros = b.cumulate(Reduction::Sum, b.convert(isZero, b.getI32Type()), dim, getReverse());
  Expr isFirstZero = b.logicalAnd(isZero, equal(zeros, 1.0));
  Expr others = b.cumulate(Reduction::Product, b.select(isFirstZero, 1.0, x), dim, getReverse());
  Expr atFirstZero = b.select(isFirstZero, sumOfLater(g * others), 0.0);
  Expr divisor = b.select(isZero, 1.0, x);
  return b.select(equal(zeros, 0.0), sumOfLater(g * getResult()) / divisor, atFirstZero);
}

SmallVector<Value> CumulateOp::stablehlo(Builder &b) {
  auto dim = static_cast<int64_t>(getDim());
  int64_t size = shapeOf(*this)[dim];
  Shape padding = withSize(Shape(2 * rankOf(*this), 0), 2 * dim + (getReverse() ? 1 : 0), size - 1);
  return {hlo::makeCombining(
      b, "reduce_window", getKind(), {getInput(), b.identity(getKind(), {}, elementTypeOf(*this))},
      getType(),
      {{"window_dimensions", b.getDenseI64ArrayAttr(withSize(Shape(rankOf(*this), 1), dim, size))},
       {"padding", hlo::table(b, padding, 2)}})};
}

FactorRule CumulateOp::factors() {
  return FactorRule::aligned(*this, static_cast<int64_t>(getDim()));
}

DenseElementsAttr CumulateOp::evaluate(ArrayRef<DenseElementsAttr> operands) {
  if (isFloat(getInput()))
    return {};
  SmallVector<int64_t> values = integersOf(operands.front());
  ArrayRef<int64_t> shape = shapeOf(getInput());
  forEachLine(shape, shape, static_cast<int64_t>(getDim()), [&](Dims line, const Dims &) {
    if (getReverse())
      std::ranges::reverse(line);
    for (size_t place = 1; place < line.size(); ++place)
      values[line[place]] =
          combineIntegers(getKind(), values[line[place - 1]], values[line[place]]);
  });
  return makeIntegers(getType(), values);
}

//===--- Sort ---------------------------------------------------------------------------------===//

LogicalResult SortOp::verify() {
  auto dim = static_cast<int64_t>(getDim());
  ArrayRef<int64_t> shape = shapeOf(getInput());
  if (failed(verifyDims(*this, dim, std::min(rankOf(getInput()), rankOf(getResult())))))
    return failure();
  if (!llvm::isInt<32>(shape[dim]))
    return emitOpError() << "sorts fewer than 2^31 elements";
  return verifyShape(*this, getResult(),
                     withSize(shape, dim, std::min(shape[dim], shapeOf(getResult())[dim])),
                     "a result");
}

SmallVector<Value> SortOp::stablehlo(Builder &b) {
  auto dim = static_cast<int64_t>(getDim());
  Value positions = b.make<IotaOp>(typeOf(getInput()).clone(b.getI32Type()), dim);
  Operation *sort =
      hlo::create(b, "sort", {getInput(), positions}, {getInput().getType(), positions.getType()},
                  {{"dimension", getDimAttr()}, {"is_stable", b.getBoolAttr(true)}}, 1);
  Type key = typeOf(getInput()).clone(Shape()), position = typeOf(positions).clone(Shape());
  hlo::fillRegion(b, sort->getRegion(0), {key, key, position, position}, [&](ValueRange x) {
    Expr low = b(x[getDescending() ? 1 : 0]), high = b(x[getDescending() ? 0 : 1]);
    return SmallVector<Value>{
        b.logicalOr(low < high, b.logicalAnd(equal(low, low), notEqual(high, high)))};
  });
  return {b.convert(b.sliceDim(sort->getResult(1), dim, 0, shapeOf(*this)[dim]), b.getI64Type())};
}

FactorRule SortOp::factors() { return FactorRule::aligned(*this, static_cast<int64_t>(getDim())); }

DenseElementsAttr SortOp::evaluate(ArrayRef<DenseElementsAttr> operands) {
  if (isFloat(getInput()))
    return {};
  SmallVector<int64_t> values = integersOf(operands.front());
  SmallVector<int64_t> places(countOf(getResult()));
  forEachLine(shapeOf(getInput()), shapeOf(getResult()), static_cast<int64_t>(getDim()),
              [&](const Dims &from, const Dims &to) {
                Dims order = dimRange(0, std::ssize(from));
                llvm::sort(order, [&](int64_t a, int64_t b) {
                  if (values[from[a]] == values[from[b]])
                    return a < b;
                  return getDescending() ? values[from[a]] > values[from[b]]
                                         : values[from[a]] < values[from[b]];
                });
                for (auto [position, place] : llvm::zip(to, order))
                  places[position] = place;
              });
  return makeIntegers(getType(), places);
}

} // namespace acc
