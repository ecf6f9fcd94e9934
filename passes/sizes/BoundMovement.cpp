// Ops that move elements. They stay as they are where the padding allows, and become gathers where
// an offset is known only at run time.

#include "Bounder.h"

#include <deque>

namespace acc {

namespace {

/// What a reshape has yet to give to the dimensions of its result. It compares variables, and never
/// their values in the example, so what it finds holds for all sizes.
class DigitQueue {
public:
  explicit DigitQueue(ArrayRef<Digit> all) {
    for (Digit digit : all) {
      if (!digit.varies() && !left.empty() && !left.back().varies())
        left.back().size *= digit.size;
      else if (digit.varies() || digit.size != 1)
        left.push_back(digit);
    }
  }

  /// Takes digits with these variables and fixed sizes off one end, if they stand there.
  std::optional<SmallVector<Digit, 2>> take(ArrayRef<Digit> wanted, bool fromFront) {
    std::deque<Digit> before = left;
    SmallVector<Digit, 2> taken(wanted);
    for (size_t step = 0; step < taken.size(); ++step) {
      if (!takeOne(taken[fromFront ? step : taken.size() - 1 - step], fromFront)) {
        left = before;
        return std::nullopt;
      }
    }
    return taken;
  }

  SmallVector<Digit, 2> rest() const { return {left.begin(), left.end()}; }

private:
  bool takeOne(Digit &wanted, bool fromFront) {
    if (!wanted.varies() && wanted.size == 1)
      return true;
    Digit *next = left.empty() ? nullptr : fromFront ? &left.front() : &left.back();
    if (!next || next->variable != wanted.variable ||
        (!next->varies() && next->size % wanted.size != 0))
      return false;
    wanted.size = wanted.varies() ? next->size : wanted.size;
    if (next->size /= wanted.size; next->size == 1)
      fromFront ? left.pop_front() : left.pop_back();
    return true;
  }

  std::deque<Digit> left;
};

} // namespace

void Bounder::visitReshape(ReshapeOp op) {
  if (!op->hasAttr(attr::variables))
    refuse(op, "it has no rule for padding");
  Padded x = get(op.getInput());
  PaddedDims to = declaredDims(op->getOpResult(0));
  if (countOf(op) == 0)
    return define(op, {b.full(sizesOf(to), elementTypeOf(op), 0), to});
  DigitQueue digits(digitsOf(x.dims));
  auto match = [&](PaddedDim &dim, bool fromFront) {
    auto ways = dim.varies() ? products.lookup(dim.variable) : decltype(products)::mapped_type();
    ways.push_back(dim.digits);
    return llvm::any_of(ways, [&](ArrayRef<Digit> way) {
      std::optional<SmallVector<Digit, 2>> taken = digits.take(way, fromFront);
      dim.digits = taken.value_or(dim.digits);
      return taken.has_value();
    });
  };
  MutableArrayRef<PaddedDim> open = to;
  while (!open.empty() && match(open.front(), /*fromFront=*/true))
    open = open.drop_front();
  while (!open.empty() && match(open.back(), /*fromFront=*/false))
    open = open.drop_back();

  if (SmallVector<Digit, 2> rest = digits.rest();
      open.size() == 1 && open.front().varies() && !rest.empty()) {
    open.front().digits = rest;
    products[open.front().variable].push_back(rest);
  } else if (!open.empty() || !rest.empty()) {
    // The real entries of what is left move to their new places.
    int64_t outer = product(sizesOf(ArrayRef(to.begin(), open.begin())));
    PaddedDim from{noVariable, rest.empty() ? SmallVector<Digit, 2>(1) : rest};
    PaddedDim joined{noVariable, SmallVector<Digit, 2>(digitsOf(open))};
    if (open.empty())
      refuse(op, "it changes the count of elements");
    x.dims = {PaddedDim::plain(outer), from,
              PaddedDim::plain(countOf(x.value) / outer / from.size())};
    x.value = b.reshape(x.value, sizesOf(x.dims));
    x = b.laidOut(std::move(x), 1, joined);
  }
  define(op, {b.reshape(x.value, sizesOf(to)), to});
}

void Bounder::visitSlice(SliceOp op) {
  PaddedDims from = dimsOf(op.getInput()), to = declaredDims(op->getOpResult(0));
  Dims cut;
  for (int64_t dim : dimRange(0, rankOf(op))) {
    bool isWhole = shapeOf(op)[dim] == shapeOf(op.getInput())[dim] && op.getSteps()[dim] == 1;
    if (isWhole && from[dim].variable == to[dim].variable && ownVariable(op, dim) == noVariable)
      continue;
    cut.push_back(dim);
  }
  Padded x = get(op.getInput());
  for (int64_t dim : cut) {
    int64_t start = op.getStarts()[dim], step = op.getSteps()[dim];
    int64_t variable = ownVariable(op, dim);
    bool isFixed = variable == noVariable && x.dims[dim].isPlain();
    if (!isFixed || (step < 0 && to[dim].varies())) {
      Expr first = variable == noVariable ? b.integer(start) : b.variable(variable, b.getI64Type());
      x = b.taken(std::move(x), dim, b.realIndices(to[dim]) * static_cast<double>(step) + first,
                  to[dim]);
      continue;
    }
    int64_t count = to[dim].size();
    if (step > 0)
      count = std::min(count, ceilDiv(x.dims[dim].size() - start, step));
    x.value = b.sliceDim(x.value, dim, start, count, count > 1 ? step : 1);
    x.value = b.resizeDim(x.value, dim, to[dim].size());
    x.dims[dim] = to[dim];
    // Its padding may be real entries of the input.
    x = b.masked(std::move(x), dim, std::nullopt);
  }
  define(op, std::move(x));
}

Padded Bounder::shifted(Padded x, int64_t dim, Value offset, const PaddedDim &to) {
  if (std::optional<double> low = splatOf(offset); low && x.dims[dim].isPlain()) {
    auto start = static_cast<int64_t>(*low);
    Shape shape = withSize(shapeOf(x.value), dim, start + x.dims[dim].size());
    x.value = b.pad(x.value, withSize(Shape(shape.size(), 0), dim, start), shape);
    x.value = b.resizeDim(x.value, dim, to.size());
  } else if (x.dims[dim].size() == 1) {
    x.value = b.broadcastTo(x.value, withSize(shapeOf(x.value), dim, to.size()));
  } else {
    x.value = b.take(x.value, b.placesOf(b.realIndices(to) - offset, x.dims[dim]), dim);
  }
  x.dims[dim] = to;
  return x;
}

void Bounder::visitConcat(ConcatOp op) {
  auto dim = static_cast<int64_t>(op.getDim());
  FactorRule rule = op.factors();
  SmallVector<std::optional<PaddedDim>> layouts = layOutFactors(op, rule);
  PaddedDims to = declaredDims(op->getOpResult(0));
  for (auto [layout, factor] : llvm::zip(to, rule.results[0]))
    if (factor != FactorRule::none && layouts[factor])
      layout = *layouts[factor];
  SmallVector<Padded> parts;
  for (Value input : op.getInputs()) {
    PaddedDims dims = to;
    dims[dim] = dimsOf(input)[dim];
    if (dims[dim].size() > 0)
      parts.push_back(get(input, dims));
  }
  if (parts.empty())
    return define(op, {b.full(sizesOf(to), elementTypeOf(op), 0), to});
  if (llvm::none_of(parts, [&](const Padded &part) { return part.dims[dim].varies(); })) {
    Value joined = b.concat(llvm::map_to_vector(parts, std::mem_fn(&Padded::value)), dim);
    return define(op, {b.resizeDim(joined, dim, to[dim].size()), to});
  }
  Value joined;
  Expr offset = b.integer(0);
  for (const Padded &part : parts) {
    Value placed = shifted(part, dim, offset, to[dim]).value;
    joined = joined ? b.select(b.isReal(sizesOf(to), dim, offset), joined, placed) : placed;
    offset = offset + b.extentOf(part.dims[dim]);
  }
  define(op, b.masked({joined, to, active.contains(op)}, dim, std::nullopt));
}

void Bounder::visitPad(PadOp op) {
  Padded x = get(op.getInput());
  Value fill = get(op.getFill()).value;
  PaddedDims to = declaredDims(op->getOpResult(0));
  for (auto [dim, low] : llvm::zip(dimRange(0, rankOf(op)), op.getLow())) {
    int64_t variable = ownVariable(op, dim);
    PaddedDim from = x.dims[dim];
    if (variable == noVariable && low == 0 && from.variable == to[dim].variable &&
        shapeOf(op)[dim] == shapeOf(op.getInput())[dim])
      continue;
    Shape shape = withSize(shapeOf(x.value), dim, to[dim].size());
    if (variable == noVariable && !from.varies()) {
      x.value = b.pad(x.value, withSize(Shape(shape.size(), 0), dim, low), shape, fill);
      x.dims[dim] = to[dim];
      continue;
    }
    Expr offset = variable == noVariable ? b.integer(low) : b.variable(variable, b.getI64Type());
    Expr isInside = b.logicalAnd(b.logicalNot(b.isReal(shape, dim, offset)),
                                 b.isReal(shape, dim, offset + b.extentOf(from)));
    x = shifted(std::move(x), dim, offset, to[dim]);
    x.value = b.select(isInside, x.value, fill);
  }
  if (active.contains(op.getFill())) {
    x.isActive = true;
    x = b.masked(x, varyingDims(x.dims), std::nullopt);
  }
  define(op, std::move(x));
}

} // namespace acc
