#include "acc/IR/Builder.h"

#include "acc/IR/Evaluate.h"
#include "acc/IR/Script.h"

#include <cmath>
#include <limits>

namespace acc {

namespace {

RankedTensorType tensorLike(Value value, ArrayRef<int64_t> shape) {
  return RankedTensorType::get(shape, elementTypeOf(value));
}

/// In a type that reductions and sorting take.
Value asNumbers(Builder &b, Value x) {
  if (elementTypeOf(x).isInteger(1))
    return b.convert(x, b.getI32Type());
  return isFloat(x) ? b.convert(x, wideFloatOf(x)) : x;
}

} // namespace

std::optional<Shape> broadcastShape(ArrayRef<int64_t> a, ArrayRef<int64_t> b) {
  if (a.size() < b.size())
    std::swap(a, b);
  Shape shape(a);
  for (auto [size, other] : llvm::zip(llvm::reverse(shape), llvm::reverse(b))) {
    if (size != other && size != 1 && other != 1)
      return std::nullopt;
    size = size == 1 ? other : size;
  }
  return shape;
}

Operation *Builder::remake(Operation *op, ValueRange operands, TypeRange resultTypes) {
  Operation *copy = op->clone();
  copy->setOperands(operands);
  for (auto [result, type] : llvm::zip_equal(copy->getResults(), resultTypes))
    result.setType(type);
  if (auto scan = dyn_cast<ScanOp>(copy))
    scan.fitBody();
  return insert(copy);
}

//===--- Sources ------------------------------------------------------------------------------===//

Expr Builder::constant(DenseElementsAttr elements) {
  return {*this, arith::ConstantOp::create(*this, elements)};
}

Expr Builder::floats(ArrayRef<int64_t> shape, Type element, ArrayRef<double> values) {
  return constant(roundFloats(
      DenseElementsAttr::get(RankedTensorType::get(shape, getF64Type()), values), element));
}

Expr Builder::full(ArrayRef<int64_t> shape, Type element, double value) {
  auto type = RankedTensorType::get(shape, element);
  if (isa<FloatType>(element))
    return constant(DenseElementsAttr::get(type, getFloatAttr(element, value)));
  return constant(makeIntegers(type, static_cast<int64_t>(value)));
}

Expr Builder::fullLike(Value like, double value) {
  return full(shapeOf(like), elementTypeOf(like), value);
}

Expr Builder::integer(int64_t value) {
  return constant(makeIntegers(RankedTensorType::get({}, getI64Type()), value));
}

Expr Builder::identity(Reduction kind, ArrayRef<int64_t> shape, Type element) {
  if (kind == Reduction::Sum || kind == Reduction::Product)
    return full(shape, element, kind == Reduction::Sum ? 0 : 1);
  if (isa<FloatType>(element))
    return full(shape, element, kind == Reduction::Max ? -HUGE_VAL : HUGE_VAL);
  unsigned width = element.getIntOrFloatBitWidth();
  return constant(makeIntegers(RankedTensorType::get(shape, element), kind == Reduction::Max
                                                                          ? llvm::minIntN(width)
                                                                          : llvm::maxIntN(width)));
}

Expr Builder::iota(ArrayRef<int64_t> shape, int64_t dim) {
  return make<IotaOp>(RankedTensorType::get(shape, getI64Type()), dim);
}

Expr Builder::scalar(StringRef name, Type element) {
  return make<ScalarOp>(RankedTensorType::get({}, element), name);
}

Expr Builder::extent(Value x, int64_t dim) {
  return make<ExtentOp>(RankedTensorType::get({}, getI64Type()), x, dim);
}

//===--- Elementwise --------------------------------------------------------------------------===//

std::pair<Value, Value> Builder::align(Term x, Term y, Type element) {
  if (x.value || y.value)
    element = elementTypeOf(x.value ? x.value : y.value);
  Value first = x.value ? x.value : full({}, element, x.number);
  Value second = y.value ? y.value : full({}, element, y.number);
  Shape shape = broadcastShape(shapeOf(first), shapeOf(second)).value();
  first = broadcastTo(first, shape);
  return {first, broadcastTo(second, shape)};
}

template <typename FloatOp, typename IntegerOp>
Expr Builder::binary(Term x, Term y) {
  auto [first, second] = align(x, y);
  return isFloat(first) ? make<FloatOp>(first, second) : make<IntegerOp>(first, second);
}

Expr Builder::add(Term x, Term y) { return binary<arith::AddFOp, arith::AddIOp>(x, y); }
Expr Builder::subtract(Term x, Term y) { return binary<arith::SubFOp, arith::SubIOp>(x, y); }
Expr Builder::multiply(Term x, Term y) { return binary<arith::MulFOp, arith::MulIOp>(x, y); }
Expr Builder::divide(Term x, Term y) { return binary<arith::DivFOp, arith::DivSIOp>(x, y); }
Expr Builder::maximum(Term x, Term y) { return binary<arith::MaximumFOp, arith::MaxSIOp>(x, y); }
Expr Builder::minimum(Term x, Term y) { return binary<arith::MinimumFOp, arith::MinSIOp>(x, y); }
Expr Builder::logicalAnd(Value x, Value y) { return binary<arith::AndIOp, arith::AndIOp>(x, y); }
Expr Builder::logicalOr(Value x, Value y) { return binary<arith::OrIOp, arith::OrIOp>(x, y); }
Expr Builder::logicalXor(Value x, Term y) { return binary<arith::XOrIOp, arith::XOrIOp>(x, y); }

Expr Builder::remainder(Term x, Term y) { return binary<arith::RemFOp, arith::RemSIOp>(x, y); }

Expr Builder::power(Value x, Term y) {
  auto [base, exponent] = align(x, y);
  std::optional<double> known = splatOf(exponent);
  if (known == 0.5 || known == -0.5)
    return known == 0.5 ? sqrt(base) : make<math::RsqrtOp>(base);
  constexpr double largestUnrolled = 64;
  if (!known || *known != std::trunc(*known) || std::abs(*known) > largestUnrolled)
    return make<math::PowFOp>(base, exponent);
  Expr result = fullLike(base, 1);
  Expr square = (*this)(base);
  for (auto bits = static_cast<unsigned>(std::abs(*known)); bits != 0; bits >>= 1U) {
    if ((bits & 1U) != 0)
      result = square * result;
    if (bits > 1)
      square = square * square;
  }
  return *known < 0 ? 1.0 / result : result;
}

Expr Builder::combine(Reduction kind, Value x, Value y) {
  switch (kind) {
  case Reduction::Sum:
    return add(x, y);
  case Reduction::Max:
    return maximum(x, y);
  case Reduction::Min:
    return minimum(x, y);
  case Reduction::Product:
    return multiply(x, y);
  }
  llvm_unreachable("unknown reduction");
}

Expr Builder::compare(Comparison comparison, Term x, Term y) {
  using F = arith::CmpFPredicate;
  using I = arith::CmpIPredicate;
  static constexpr std::array onFloats{F::OEQ, F::UNE, F::OLT, F::OLE, F::OGT, F::OGE};
  static constexpr std::array onIntegers{I::eq, I::ne, I::slt, I::sle, I::sgt, I::sge};
  static constexpr std::array onBooleans{I::eq, I::ne, I::ult, I::ule, I::ugt, I::uge};
  auto [first, second] = align(x, y);
  auto which = static_cast<size_t>(comparison);
  if (isFloat(first)) {
    // Upstream folds this for scalars only.
    std::optional<double> lhs = splatOf(first);
    std::optional<double> rhs = splatOf(second);
    if (!lhs || !rhs)
      return make<arith::CmpFOp>(onFloats[which], first, second);
    bool holds = arith::applyCmpPredicate(onFloats[which], APFloat(*lhs), APFloat(*rhs));
    return full(shapeOf(first), getI1Type(), holds ? 1 : 0);
  }
  const auto &predicates = elementTypeOf(first).isInteger(1) ? onBooleans : onIntegers;
  return make<arith::CmpIOp>(predicates[which], first, second);
}

Expr Builder::select(Value condition, Term x, Term y) {
  auto [first, second] = align(x, y, getF32Type());
  Shape shape = broadcastShape(shapeOf(condition), shapeOf(first)).value();
  condition = broadcastTo(condition, shape);
  first = broadcastTo(first, shape);
  return make<arith::SelectOp>(condition, first, broadcastTo(second, shape));
}

Expr Builder::negate(Value x) { return isFloat(x) ? make<arith::NegFOp>(x) : subtract(0.0, x); }

Expr Builder::abs(Value x) { return isFloat(x) ? make<math::AbsFOp>(x) : maximum(x, negate(x)); }

Expr Builder::sign(Value x) {
  Expr value = (*this)(x);
  Expr positive = convert(value > 0.0, elementTypeOf(x));
  return positive - convert(value < 0.0, elementTypeOf(x));
}

// The lower bound keeps exp finite, and with it the gradient.
Expr Builder::sigmoid(Value x) {
  return 1.0 / (1.0 + exp(-maximum(x, elementTypeOf(x).isF64() ? -700.0 : -80.0)));
}

Expr Builder::softplus(Value x) {
  Expr positive = maximum(x, 0.0);
  return positive + make<math::Log1pOp>(exp(minimum(x, 0.0) - positive));
}

Expr Builder::convert(Value x, Type element) {
  Type from = elementTypeOf(x);
  if (from == element)
    return (*this)(x);
  if (element.isInteger(1))
    return notEqual((*this)(x), 0.0);
  auto type = RankedTensorType::get(shapeOf(x), element);
  unsigned fromWidth = from.getIntOrFloatBitWidth();
  unsigned toWidth = element.getIntOrFloatBitWidth();
  if (from.isInteger() && element.isInteger()) {
    if (fromWidth == 1)
      return make<arith::ExtUIOp>(type, x);
    return fromWidth < toWidth ? make<arith::ExtSIOp>(type, x) : make<arith::TruncIOp>(type, x);
  }
  if (DenseElementsAttr known;
      from.isF64() && element.isF32() && matchPattern(x, m_Constant(&known)))
    return constant(roundFloats(known, element));
  bool isDirect = (from.isF64() && element.isInteger()) || (from.isInteger() && element.isF64());
  if (!from.isF32() && !element.isF32() && !isDirect)
    return convert(convert(x, getF32Type()), element);
  if (from.isInteger())
    return fromWidth == 1 ? make<arith::UIToFPOp>(type, x) : make<arith::SIToFPOp>(type, x);
  if (element.isInteger())
    return make<arith::FPToSIOp>(type, x);
  return fromWidth < toWidth ? make<arith::ExtFOp>(type, x) : make<arith::TruncFOp>(type, x);
}

Expr Builder::roundTo(Value x, Type element) {
  if (DenseElementsAttr known; matchPattern(x, m_Constant(&known)))
    return constant(roundFloats(roundFloats(known, element), elementTypeOf(x)));
  return withGradientOf(convert(convert(x, element), elementTypeOf(x)), x);
}

Expr Builder::withGradientOf(Value value, Value proxy) {
  Expr stopped = stopGradient(value);
  return stopped + make<VariationOp>(proxy);
}

Value beforeRounding(Value value) {
  auto inputOf = []<typename Op>(Op op) { return op ? op->getOperand(0) : Value(); };
  auto sum = value.getDefiningOp<arith::AddFOp>();
  Value proxy = sum ? inputOf(sum.getRhs().getDefiningOp<VariationOp>()) : Value();
  Value wide = proxy ? inputOf(sum.getLhs().getDefiningOp<StopGradientOp>()) : Value();
  Value narrow = wide ? inputOf(wide.getDefiningOp<arith::ExtFOp>()) : Value();
  return narrow && inputOf(narrow.getDefiningOp<arith::TruncFOp>()) == proxy ? proxy : value;
}

//===--- Movement -----------------------------------------------------------------------------===//

Expr Builder::broadcast(Value x, ArrayRef<int64_t> shape, ArrayRef<int64_t> dims) {
  Dims order = dimRange(0, rankOf(x));
  llvm::sort(order, [&](int64_t a, int64_t b) { return dims[a] < dims[b]; });
  x = transpose(x, order);
  if (countOf(x) == product(shape) && countOf(x) != 0)
    return reshape(x, shape);
  Dims kept;
  for (auto [size, dim] : llvm::zip(shapeOf(x), pick(dims, order)))
    if (size != 1)
      kept.push_back(dim);
  return make<BroadcastOp>(tensorLike(x, shape), reshape(x, pick(shape, kept)), kept);
}

Expr Builder::broadcastTo(Value x, ArrayRef<int64_t> shape) {
  auto rank = static_cast<int64_t>(shape.size());
  return broadcast(x, shape, dimRange(rank - rankOf(x), rank));
}

Expr Builder::spread(Value x, Value like, ArrayRef<int64_t> dims) {
  return broadcast(x, shapeOf(like), otherDims(dims, rankOf(like)));
}

Expr Builder::reshape(Value x, ArrayRef<int64_t> shape) {
  return shapeOf(x) == shape ? (*this)(x) : make<ReshapeOp>(tensorLike(x, shape), x);
}

Expr Builder::transpose(Value x, ArrayRef<int64_t> permutation) {
  if (llvm::is_sorted(permutation))
    return (*this)(x);
  return make<TransposeOp>(tensorLike(x, pick(shapeOf(x), permutation)), x, permutation);
}

Expr Builder::moveDim(Value x, int64_t from, int64_t to) {
  Dims permutation = otherDims(from, rankOf(x));
  permutation.insert(permutation.begin() + to, from);
  return transpose(x, permutation);
}

Expr Builder::slice(Value x, ArrayRef<int64_t> starts, ArrayRef<int64_t> sizes,
                    ArrayRef<int64_t> steps) {
  Shape ones(rankOf(x), 1);
  return make<SliceOp>(tensorLike(x, sizes), x, starts, steps.empty() ? ArrayRef(ones) : steps);
}

Expr Builder::sliceDim(Value x, int64_t dim, int64_t start, int64_t size, int64_t step) {
  return slice(x, withSize(Shape(rankOf(x), 0), dim, start), withSize(shapeOf(x), dim, size),
               withSize(Shape(rankOf(x), 1), dim, step));
}

Expr Builder::concat(ValueRange inputs, int64_t dim) {
  if (inputs.size() > widestConcat) {
    SmallVector<Value> groups;
    for (size_t first = 0; first < inputs.size(); first += widestConcat)
      groups.push_back(concat(inputs.drop_front(first).take_front(widestConcat), dim));
    return concat(groups, dim);
  }
  int64_t size = 0;
  for (Value input : inputs)
    size += shapeOf(input)[dim];
  return make<ConcatOp>(tensorLike(inputs[0], withSize(shapeOf(inputs[0]), dim, size)), inputs,
                        dim);
}

Expr Builder::stack(ValueRange inputs, int64_t dim) {
  Shape shape(shapeOf(inputs.front()));
  shape.insert(shape.begin() + dim, 1);
  return concat(llvm::map_to_vector(inputs, [&](Value x) -> Value { return reshape(x, shape); }),
                dim);
}

Expr Builder::shift(Value x, int64_t dim, bool reverse, Term fill) {
  int64_t size = shapeOf(x)[dim];
  if (size == 0)
    return (*this)(x);
  return pad(sliceDim(x, dim, reverse && size > 1 ? 1 : 0, size - 1),
             withSize(Shape(rankOf(x), 0), dim, reverse ? 0 : 1), shapeOf(x), fill);
}

Expr Builder::pad(Value x, ArrayRef<int64_t> low, ArrayRef<int64_t> shape, Term fill) {
  Value filler = fill.value ? fill.value : full({}, elementTypeOf(x), fill.number);
  return make<PadOp>(tensorLike(x, shape), x, filler, low);
}

Expr Builder::resizeDim(Value x, int64_t dim, int64_t size, Term fill) {
  if (size <= shapeOf(x)[dim])
    return sliceDim(x, dim, 0, size);
  return pad(x, Shape(rankOf(x), 0), withSize(shapeOf(x), dim, size), fill);
}

Expr Builder::gather(Value x, ValueRange indices, ArrayRef<int64_t> dims, ArrayRef<int64_t> shape) {
  return make<GatherOp>(tensorLike(x, shape), x, indices, dims);
}

Expr Builder::take(Value x, Value indices, int64_t dim) {
  Shape shape(shapeOf(x).take_front(dim));
  llvm::append_range(shape, shapeOf(indices));
  llvm::append_range(shape, shapeOf(x).drop_front(dim + 1));
  Dims dims = dimRange(0, dim);
  dims.push_back(-1);
  llvm::append_range(dims, dimRange(dim + rankOf(indices), static_cast<int64_t>(shape.size())));
  Value spreadIndices = broadcast(indices, shape, dimRange(dim, dim + rankOf(indices)));
  return gather(x, spreadIndices, dims, shape);
}

//===--- Padding ------------------------------------------------------------------------------===//

Expr Builder::isReal(ArrayRef<int64_t> shape, int64_t dim, Value extent) {
  Expr places = make<IotaOp>(RankedTensorType::get(shape[dim], getI32Type()), 0);
  return broadcast(places < convert(extent, getI32Type()), shape, dim);
}

Expr Builder::mask(Value x, int64_t dim, Value extent, std::optional<double> fill) {
  if (isFloat(x))
    return make<MaskOp>(x, dim, extent, fill ? getF64FloatAttr(*fill) : FloatAttr());
  if (!fill)
    return (*this)(x);
  Expr isKept = isReal(shapeOf(x), dim, extent);
  if (std::isfinite(*fill))
    return select(isKept, x, *fill);
  return select(isKept, x,
                identity(*fill < 0 ? Reduction::Max : Reduction::Min, {}, elementTypeOf(x)));
}

//===--- Reductions ---------------------------------------------------------------------------===//

Expr Builder::reduce(Reduction kind, Value x, ArrayRef<int64_t> dims) {
  Dims kept = otherDims(dims, rankOf(x));
  Type element = elementTypeOf(x);
  x = asNumbers(*this, x);
  Value result =
      make<ReduceOp>(tensorLike(x, pick(shapeOf(x), kept)), kind, x, otherDims(kept, rankOf(x)));
  // The largest of no booleans is far below 0.
  return element.isInteger(1) ? compare(Comparison::Greater, result, 0.0)
                              : convert(result, element);
}

Expr Builder::count(Value x, ArrayRef<int64_t> dims) {
  Expr entries = integer(1);
  for (int64_t dim : dims)
    entries = extent(x, dim) * entries;
  return entries;
}

Expr Builder::mean(Value x, ArrayRef<int64_t> dims) {
  Expr entries = count(x, dims);
  return sum(x, dims) / convert(entries, elementTypeOf(x));
}

Expr Builder::dot(const Einsum &formula, Value lhs, Value rhs, Type element) {
  Shape shape;
  for (char letter : formula.result) {
    size_t dim = formula.lhs.find(letter);
    shape.push_back(dim != std::string::npos ? shapeOf(lhs)[dim]
                                             : shapeOf(rhs)[formula.rhs.find(letter)]);
  }
  auto type = RankedTensorType::get(shape, element ? element : elementTypeOf(lhs));
  return make<DotOp>(type, formula.str(), lhs, rhs);
}

Expr Builder::routedDot(Value rows, Value weights, Value experts, bool transposed) {
  Shape shape = withSize(shapeOf(rows), rankOf(rows) - 1, shapeOf(weights)[transposed ? 1 : 2]);
  return make<RoutedDotOp>(RankedTensorType::get(shape, elementTypeOf(rows)), rows, weights,
                           experts, transposed);
}

//===--- Along a dimension --------------------------------------------------------------------===//

Expr Builder::cumulate(Reduction kind, Value x, int64_t dim, bool reverse) {
  return convert(make<CumulateOp>(kind, asNumbers(*this, x), dim, reverse), elementTypeOf(x));
}

Expr Builder::placesOfExtremes(Value x, Value extremes, int64_t dim, bool reverse) {
  Expr own = (*this)(x);
  Expr isExtreme = logicalOr(equal(own, extremes), notEqual(own, own));
  Expr places = select(isExtreme, iota(shapeOf(x), dim),
                       reverse ? static_cast<double>(shapeOf(x)[dim] - 1) : 0);
  return cumulate(reverse ? Reduction::Min : Reduction::Max, places, dim, reverse);
}

Expr Builder::sort(Value x, int64_t dim, int64_t count, bool descending) {
  auto type = RankedTensorType::get(withSize(shapeOf(x), dim, count), getI64Type());
  return make<SortOp>(type, asNumbers(*this, x), dim, descending);
}

Expr Builder::takeAlong(Value x, Value positions, int64_t dim) {
  return gather(x, positions, withSize(dimRange(0, rankOf(x)), dim, -1), shapeOf(positions));
}

//===--- Random numbers -----------------------------------------------------------------------===//

Expr Builder::randomKey(int64_t stream) {
  // SplitMix64's finaliser, applied after each ingredient.
  auto scramble = [&](Expr bits) {
    auto foldDown = [&](Expr x, int64_t shift) {
      return logicalXor(x, make<arith::ShRUIOp>(x, integer(shift)));
    };
    bits = foldDown(bits + integer(static_cast<int64_t>(0x9e3779b97f4a7c15)), 30);
    bits = foldDown(bits * integer(static_cast<int64_t>(0xbf58476d1ce4e5b9)), 27);
    return foldDown(bits * integer(static_cast<int64_t>(0x94d049bb133111eb)), 31);
  };
  if (int64_t supplied = stream / streamsPerKey; supplied > 0)
    return scramble(scalar(keyName(supplied), getI64Type()) + integer(stream % streamsPerKey));
  Expr key = scramble(scalar("seed", getI64Type()));
  key = scramble(key + scalar("step", getI64Type()));
  return scramble(key + integer(stream));
}

Expr Builder::drop(Value x, Value keys, Value counters, float probability) {
  if (probability >= 1)
    return fullLike(x, 0);
  keys = broadcastTo(keys, shapeOf(x));
  Expr uniform = make<RandomOp>(RankedTensorType::get(shapeOf(x), getF32Type()), keys, counters);
  Expr kept = uniform >= probability;
  return select(kept, multiply(x, 1 / (1.0 - probability)), 0.0);
}

Expr Builder::linearIndex(ArrayRef<int64_t> shape, ValueRange extents) {
  auto type = RankedTensorType::get(shape, getI32Type());
  Expr index = full(shape, getI32Type(), 0);
  for (int64_t dim : dimRange(0, type.getRank())) {
    index = extents.empty() ? index * static_cast<double>(shape[dim])
                            : index * convert(extents[dim], getI32Type());
    index = make<IotaOp>(type, dim) + index;
  }
  return index;
}

} // namespace acc
