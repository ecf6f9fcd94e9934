#include "Rules.h"

#include <numeric>

namespace acc {

namespace {

/// The rule of an op that moves elements only along the dimensions whose size or place it changes.
FactorRule factorsOutside(Operation *op, function_ref<bool(int64_t)> isChanged) {
  FactorRule rule = FactorRule::aligned(
      op, llvm::filter_to_vector(dimRange(0, rankOf(op->getResult(0))), isChanged));
  rule.linear = llvm::to_vector(llvm::seq(op->getNumOperands()));
  return rule;
}

LogicalResult verifyRank(Operation *op, std::initializer_list<size_t> ranks) {
  if (llvm::all_equal(ranks))
    return success();
  return op->emitOpError() << "needs its input, result and attributes to agree in rank";
}

/// Builds a broadcast or iota again in another shape, in which its dimension d is `newDim(d)`.
Value relocate(Builder &b, Operation *op, ArrayRef<int64_t> shape,
               function_ref<std::optional<int64_t>(int64_t)> newDim) {
  if (auto iota = dyn_cast_or_null<IotaOp>(op)) {
    std::optional<int64_t> dim = newDim(static_cast<int64_t>(iota.getDim()));
    return dim ? b.make<IotaOp>(typeOf(iota).clone(shape), *dim) : Value();
  }
  auto broadcast = dyn_cast_or_null<BroadcastOp>(op);
  if (!broadcast)
    return {};
  Dims dims;
  for (int64_t old : broadcast.getDims()) {
    std::optional<int64_t> dim = newDim(old);
    if (!dim)
      return {};
    dims.push_back(*dim);
  }
  return b.broadcast(broadcast.getInput(), shape, dims);
}

/// A slice across a concat, from the parts. Writes such as `out[t] = h` then copy each part once,
/// where each would copy the whole. Null if the concat is needed as it is.
Value sliceParts(Builder &b, SliceOp slice, ConcatOp concat) {
  auto dim = static_cast<int64_t>(concat.getDim());
  auto cutsAcross = [&](Operation *user) {
    auto other = dyn_cast<SliceOp>(user);
    return other && llvm::count(other.getSteps(), 1) == rankOf(other) &&
           withSize(shapeOf(other), dim, 0) == withSize(shapeOf(concat), dim, 0);
  };
  if (countOf(slice) == 0 || !llvm::all_of(concat->getUsers(), cutsAcross))
    return {};
  int64_t first = slice.getStarts()[dim], end = first + shapeOf(slice)[dim];
  SmallVector<Value> kept;
  for (Value part : concat.getInputs()) {
    int64_t size = shapeOf(part)[dim];
    if (int64_t start = std::max<int64_t>(first, 0); start < std::min(end, size))
      kept.push_back(b.sliceDim(part, dim, start, std::min(end, size) - start));
    first -= size;
    end -= size;
  }
  return b.concat(kept, dim);
}

} // namespace

//===--- Broadcast ----------------------------------------------------------------------------===//

LogicalResult BroadcastOp::verify() {
  if (failed(verifyDims(*this, getDims(), rankOf(getResult()))))
    return failure();
  if (!llvm::is_sorted(getDims()))
    return emitOpError() << "needs increasing dimensions";
  return verifyShape(*this, getInput(), pick(shapeOf(getResult()), getDims()), "an input");
}

Value BroadcastOp::gradient(Builder &b, unsigned operand, Expr g) {
  return b.sum(g, otherDims(getDims(), rankOf(g)));
}

SmallVector<Value> BroadcastOp::stablehlo(Builder &b) {
  return {hlo::make(b, "broadcast_in_dim", getInput(), getType(),
                    {{"broadcast_dimensions", getDimsAttr()}})};
}

FactorRule BroadcastOp::factors() {
  FactorRule rule = FactorRule::aligned(*this);
  rule.operands[0] = Dims(getDims());
  return rule;
}

DenseElementsAttr BroadcastOp::evaluate(ArrayRef<DenseElementsAttr> operands) {
  return rearrange(getType(), operands, [&](ArrayRef<int64_t> index) {
    return ElementSource{0, positionOf(pick(index, getDims()), shapeOf(getInput()))};
  });
}

OpFoldResult BroadcastOp::fold(FoldAdaptor adaptor) {
  return getType() == getInput().getType() ? getInput()
                                           : foldConstants(*this, adaptor.getOperands());
}

LogicalResult BroadcastOp::canonicalize(BroadcastOp op, PatternRewriter &rewriter) {
  Builder b(op.getLoc(), rewriter);
  if (Value merged = relocate(b, op.getInput().getDefiningOp(), shapeOf(op),
                              [&](int64_t dim) { return op.getDims()[dim]; }))
    return replace(rewriter, op, merged);
  if (llvm::is_contained(shapeOf(op.getInput()), 1) ||
      (countOf(op.getInput()) == countOf(op) && countOf(op) != 0))
    return replace(rewriter, op, b.broadcast(op.getInput(), shapeOf(op), op.getDims()));
  return failure();
}

//===--- Reshape ------------------------------------------------------------------------------===//

LogicalResult ReshapeOp::verify() {
  if (countOf(getInput()) != countOf(getResult()))
    return emitOpError() << "cannot change the number of elements";
  return success();
}

Value ReshapeOp::gradient(Builder &b, unsigned operand, Expr g) {
  return b.reshape(g, shapeOf(getInput()));
}

SmallVector<Value> ReshapeOp::stablehlo(Builder &b) {
  return {hlo::make(b, "reshape", getInput(), getType())};
}

FactorRule ReshapeOp::factors() {
  FactorRule rule(*this);
  ArrayRef<int64_t> from = shapeOf(getInput());
  ArrayRef<int64_t> to = shapeOf(getResult());
  for (const ReshapeGroup &group : reshapeGroups(from, to)) {
    int64_t shared = std::gcd(from[group.from.front()], to[group.to.front()]);
    if (shared > 1)
      rule.operands[0][group.from.front()] = rule.results[0][group.to.front()] = rule.add(shared);
  }
  rule.linear = {0};
  return rule;
}

DenseElementsAttr ReshapeOp::evaluate(ArrayRef<DenseElementsAttr> operands) {
  DenseElementsAttr input = operands.front();
  return input.reshape(getType());
}

OpFoldResult ReshapeOp::fold(FoldAdaptor adaptor) {
  if (getType() == getInput().getType())
    return getInput();
  if (auto elements = dyn_cast_or_null<DenseElementsAttr>(adaptor.getInput()))
    return evaluate(elements);
  auto inner = getInput().getDefiningOp<ReshapeOp>();
  if (!inner)
    return {};
  if (getType() == inner.getInput().getType())
    return inner.getInput();
  getInputMutable().assign(inner.getInput());
  return getResult();
}

LogicalResult ReshapeOp::canonicalize(ReshapeOp op, PatternRewriter &rewriter) {
  Builder b(op.getLoc(), rewriter);
  ArrayRef<int64_t> from = shapeOf(op.getInput());
  ArrayRef<int64_t> to = shapeOf(op);
  if (Value moved = relocate(b, op.getInput().getDefiningOp(), to,
                             [&](int64_t dim) { return dimAfterReshape(from, to, dim); }))
    return replace(rewriter, op, moved);

  // reshape(transpose(reshape(x))) is one transpose of x if the outer reshape only restores
  // dimensions that the inner one merged.
  auto transpose = op.getInput().getDefiningOp<TransposeOp>();
  auto inner = transpose ? transpose.getInput().getDefiningOp<ReshapeOp>() : nullptr;
  if (!inner)
    return failure();
  ArrayRef<int64_t> source = shapeOf(inner.getInput());
  SmallVector<Dims> merged(rankOf(inner));
  for (const ReshapeGroup &group : reshapeGroups(source, shapeOf(inner))) {
    if (group.to.size() != 1)
      return failure();
    merged[group.to.front()] = group.from;
  }
  Dims order;
  for (int64_t dim : transpose.getPermutation())
    llvm::append_range(order, merged[dim]);
  if (pick(source, order) != llvm::filter_to_vector(to, [](int64_t size) { return size != 1; }))
    return failure();
  if (source.size() != to.size())
    return failure();
  // Dimensions of size 1 go wherever the result has them.
  Dims units = otherDims(order, rankOf(op));
  const int64_t *unit = units.begin();
  for (int64_t dim : dimRange(0, rankOf(op)))
    if (to[dim] == 1)
      order.insert(order.begin() + dim, *unit++);
  return replace(rewriter, op, b.transpose(inner.getInput(), order));
}

//===--- Transpose ----------------------------------------------------------------------------===//

LogicalResult TransposeOp::verify() {
  if (failed(verifyRank(*this, {shapeOf(getInput()).size(), getPermutation().size()})) ||
      failed(verifyDims(*this, getPermutation(), rankOf(getInput()))))
    return failure();
  return verifyShape(*this, getResult(), pick(shapeOf(getInput()), getPermutation()), "a result");
}

Value TransposeOp::gradient(Builder &b, unsigned operand, Expr g) {
  return b.transpose(g, inverse(getPermutation()));
}

SmallVector<Value> TransposeOp::stablehlo(Builder &b) {
  return {
      hlo::make(b, "transpose", getInput(), getType(), {{"permutation", getPermutationAttr()}})};
}

FactorRule TransposeOp::factors() {
  FactorRule rule = FactorRule::aligned(*this);
  rule.operands[0] = inverse(getPermutation());
  rule.linear = {0};
  return rule;
}

DenseElementsAttr TransposeOp::evaluate(ArrayRef<DenseElementsAttr> operands) {
  Dims back = inverse(getPermutation());
  return rearrange(getType(), operands, [&](ArrayRef<int64_t> index) {
    return ElementSource{0, positionOf(pick(index, back), shapeOf(getInput()))};
  });
}

OpFoldResult TransposeOp::fold(FoldAdaptor adaptor) {
  if (llvm::is_sorted(getPermutation()))
    return getInput();
  return foldConstants(*this, adaptor.getOperands());
}

LogicalResult TransposeOp::canonicalize(TransposeOp op, PatternRewriter &rewriter) {
  Builder b(op.getLoc(), rewriter);
  Value input = op.getInput();
  if (auto inner = input.getDefiningOp<TransposeOp>())
    return replace(
        rewriter, op,
        b.transpose(inner.getInput(), pick(inner.getPermutation(), op.getPermutation())));
  Dims back = inverse(op.getPermutation());
  if (Value moved =
          relocate(b, input.getDefiningOp(), shapeOf(op), [&](int64_t dim) { return back[dim]; }))
    return replace(rewriter, op, moved);
  if (auto dot = input.getDefiningOp<DotOp>(); dot && dot->hasOneUse()) {
    Einsum formula = dot.getEinsum();
    std::string letters = formula.result;
    for (auto [letter, dim] : llvm::zip(formula.result, op.getPermutation()))
      letter = letters[dim];
    b.setLoc(dot.getLoc());
    return replace(rewriter, op, b.dot(formula, dot.getLhs(), dot.getRhs(), elementTypeOf(dot)));
  }
  return failure();
}

//===--- Slice --------------------------------------------------------------------------------===//

LogicalResult SliceOp::verify() {
  if (failed(verifyRank(*this, {shapeOf(getInput()).size(), shapeOf(getResult()).size(),
                                getStarts().size(), getSteps().size()})))
    return failure();
  for (auto [limit, size, start, step] :
       llvm::zip(shapeOf(getInput()), shapeOf(getResult()), getStarts(), getSteps())) {
    if (size == 0)
      continue;
    if (start < 0 || start >= limit || step == 0 || step > limit || step < -limit ||
        size - 1 > (step > 0 ? (limit - 1 - start) / step : start / -step))
      return emitOpError() << "reads outside its input";
  }
  return success();
}

Value SliceOp::gradient(Builder &b, unsigned operand, Expr g) {
  // Undo the steps, one dimension at a time; what remains is a padding.
  Shape low(getStarts());
  for (int64_t dim : dimRange(0, rankOf(g))) {
    int64_t size = shapeOf(g)[dim];
    int64_t step = getSteps()[dim];
    if (step == 1 || size <= 1)
      continue;
    if (step < 0) {
      g = b.sliceDim(g, dim, size - 1, size, -1);
      low[dim] += (size - 1) * step;
      step = -step;
    }
    Shape spaced(shapeOf(g));
    spaced.insert(spaced.begin() + dim + 1, 1);
    Shape joined = withSize(shapeOf(g), dim, size * step);
    g = b.reshape(b.resizeDim(b.reshape(g, spaced), dim + 1, step), joined);
    g = b.resizeDim(g, dim, (size - 1) * step + 1);
  }
  return b.pad(g, low, shapeOf(getInput()));
}

SmallVector<Value> SliceOp::stablehlo(Builder &b) {
  Shape starts, limits, strides;
  Dims reversed;
  for (auto [dim, start, step, size] : llvm::enumerate(getStarts(), getSteps(), shapeOf(*this))) {
    int64_t last = start + (size - 1) * step;
    starts.push_back(std::min(start, last));
    limits.push_back(std::max(start, last) + 1);
    strides.push_back(std::abs(step));
    reversed.append(step < 0 ? 1 : 0, static_cast<int64_t>(dim));
  }
  Value part = hlo::make(b, "slice", getInput(), getType(),
                         {{"start_indices", b.getDenseI64ArrayAttr(starts)},
                          {"limit_indices", b.getDenseI64ArrayAttr(limits)},
                          {"strides", b.getDenseI64ArrayAttr(strides)}});
  return {reversed.empty() ? part
                           : hlo::make(b, "reverse", part, getType(),
                                       {{"dimensions", b.getDenseI64ArrayAttr(reversed)}})};
}

FactorRule SliceOp::factors() {
  return factorsOutside(*this, [&](int64_t dim) {
    return shapeOf(getResult())[dim] != shapeOf(getInput())[dim] || getSteps()[dim] != 1;
  });
}

DenseElementsAttr SliceOp::evaluate(ArrayRef<DenseElementsAttr> operands) {
  return rearrange(getType(), operands, [&](ArrayRef<int64_t> index) {
    Dims source(index);
    for (auto [coordinate, start, step] : llvm::zip(source, getStarts(), getSteps()))
      coordinate = start + coordinate * step;
    return ElementSource{0, positionOf(source, shapeOf(getInput()))};
  });
}

OpFoldResult SliceOp::fold(FoldAdaptor adaptor) {
  if (getType() == getInput().getType() && llvm::count(getSteps(), 1) == rankOf(getInput()))
    return getInput();
  if (auto concat = getInput().getDefiningOp<ConcatOp>();
      concat && llvm::count(getSteps(), 1) == rankOf(getInput())) {
    int64_t start = 0;
    for (Value part : concat.getInputs()) {
      if (part.getType() == getType() && start == getStarts()[concat.getDim()])
        return part;
      start += shapeOf(part)[concat.getDim()];
    }
  }
  return foldConstants(*this, adaptor.getOperands());
}

LogicalResult SliceOp::canonicalize(SliceOp op, PatternRewriter &rewriter) {
  Builder b(op.getLoc(), rewriter);
  Value input = op.getInput();
  ArrayRef<int64_t> starts = op.getStarts();
  ArrayRef<int64_t> steps = op.getSteps();
  if (auto broadcast = input.getDefiningOp<BroadcastOp>()) {
    ArrayRef<int64_t> dims = broadcast.getDims();
    Value part = b.slice(broadcast.getInput(), pick(starts, dims), pick(shapeOf(op), dims),
                         pick(steps, dims));
    return replace(rewriter, op, b.broadcast(part, shapeOf(op), dims));
  }
  if (auto iota = input.getDefiningOp<IotaOp>()) {
    Expr index = b.make<IotaOp>(op.getType(), iota.getDim());
    index = index * static_cast<double>(steps[iota.getDim()]);
    return replace(rewriter, op, index + static_cast<double>(starts[iota.getDim()]));
  }
  if (auto inner = input.getDefiningOp<SliceOp>()) {
    Shape first(inner.getStarts());
    Shape stride(inner.getSteps());
    for (int64_t dim : dimRange(0, rankOf(op))) {
      first[dim] += starts[dim] * stride[dim];
      stride[dim] = shapeOf(op)[dim] > 1 ? stride[dim] * steps[dim] : 1;
    }
    return replace(rewriter, op, b.slice(inner.getInput(), first, shapeOf(op), stride));
  }
  if (auto concat = input.getDefiningOp<ConcatOp>())
    if (Value joined = sliceParts(b, op, concat))
      return replace(rewriter, op, joined);
  auto pad = input.getDefiningOp<PadOp>();
  if (pad && pad.getInput().getType() == op.getType() && pad.getLow() == starts &&
      llvm::count(steps, 1) == rankOf(op))
    return replace(rewriter, op, pad.getInput());
  return failure();
}

//===--- Concat -------------------------------------------------------------------------------===//

LogicalResult ConcatOp::verify() {
  auto dim = static_cast<int64_t>(getDim());
  if (failed(verifyDims(*this, dim, rankOf(getResult()))))
    return failure();
  int64_t total = 0;
  for (Value input : getInputs()) {
    int64_t size = rankOf(input) > dim ? shapeOf(input)[dim] : 0;
    if (failed(verifyShape(*this, input, withSize(shapeOf(getResult()), dim, size), "an input")))
      return failure();
    total += size;
  }
  return verifyShape(*this, getResult(), withSize(shapeOf(getResult()), dim, total), "a result");
}

Value ConcatOp::gradient(Builder &b, unsigned operand, Expr g) {
  auto dim = static_cast<int64_t>(getDim());
  int64_t start = 0;
  for (Value before : getInputs().take_front(operand))
    start += shapeOf(before)[dim];
  return b.sliceDim(g, dim, start, shapeOf(getOperand(operand))[dim]);
}

SmallVector<Value> ConcatOp::stablehlo(Builder &b) {
  return {hlo::make(b, "concatenate", getInputs(), getType(), {{"dimension", getDimAttr()}})};
}

FactorRule ConcatOp::factors() {
  return factorsOutside(*this, [&](int64_t dim) { return dim == static_cast<int64_t>(getDim()); });
}

DenseElementsAttr ConcatOp::evaluate(ArrayRef<DenseElementsAttr> operands) {
  return rearrange(getType(), operands, [&](ArrayRef<int64_t> index) {
    Dims source(index);
    unsigned part = 0;
    while (source[getDim()] >= shapeOf(getOperand(part))[getDim()])
      source[getDim()] -= shapeOf(getOperand(part++))[getDim()];
    return ElementSource{part, positionOf(source, shapeOf(getOperand(part)))};
  });
}

OpFoldResult ConcatOp::fold(FoldAdaptor adaptor) {
  return getNumOperands() == 1 ? getOperand(0) : foldConstants(*this, adaptor.getOperands());
}

LogicalResult ConcatOp::canonicalize(ConcatOp op, PatternRewriter &rewriter) {
  auto filled =
      llvm::filter_to_vector(op.getInputs(), [](Value part) { return countOf(part) > 0; });
  if (filled.empty() || filled.size() == op.getNumOperands())
    return failure();
  Builder b(op.getLoc(), rewriter);
  return replace(rewriter, op, b.concat(filled, static_cast<int64_t>(op.getDim())));
}

//===--- Pad ----------------------------------------------------------------------------------===//

LogicalResult PadOp::verify() {
  if (failed(verifyShape(*this, getFill(), {}, "a fill")) ||
      failed(verifyRank(
          *this, {shapeOf(getInput()).size(), shapeOf(getResult()).size(), getLow().size()})))
    return failure();
  for (auto [size, total, low] : llvm::zip(shapeOf(getInput()), shapeOf(getResult()), getLow()))
    if (low < 0 || low > total - size)
      return emitOpError() << "places its input outside the result";
  return success();
}

Value PadOp::gradient(Builder &b, unsigned operand, Expr g) {
  Expr inside = b.slice(g, getLow(), shapeOf(getInput()));
  return operand == 0 ? inside : b.sumAll(g - b.pad(inside, getLow(), shapeOf(g)));
}

SmallVector<Value> PadOp::stablehlo(Builder &b) {
  Shape high;
  for (auto [total, size, low] : llvm::zip(shapeOf(*this), shapeOf(getInput()), getLow()))
    high.push_back(total - size - low);
  return {hlo::make(b, "pad", getOperands(), getType(),
                    {{"edge_padding_low", getLowAttr()},
                     {"edge_padding_high", b.getDenseI64ArrayAttr(high)},
                     {"interior_padding", b.getDenseI64ArrayAttr(Shape(high.size(), 0))}})};
}

FactorRule PadOp::factors() {
  return factorsOutside(
      *this, [&](int64_t dim) { return shapeOf(getResult())[dim] != shapeOf(getInput())[dim]; });
}

DenseElementsAttr PadOp::evaluate(ArrayRef<DenseElementsAttr> operands) {
  return rearrange(getType(), operands, [&](ArrayRef<int64_t> index) {
    Dims source(index);
    for (auto [coordinate, low, size] : llvm::zip(source, getLow(), shapeOf(getInput()))) {
      coordinate -= low;
      if (coordinate < 0 || coordinate >= size)
        return ElementSource{1, 0};
    }
    return ElementSource{0, positionOf(source, shapeOf(getInput()))};
  });
}

OpFoldResult PadOp::fold(FoldAdaptor adaptor) {
  return getType() == getInput().getType() ? getInput()
                                           : foldConstants(*this, adaptor.getOperands());
}

LogicalResult PadOp::canonicalize(PadOp op, PatternRewriter &rewriter) {
  if (countOf(op.getInput()) != 0)
    return failure();
  Builder b(op.getLoc(), rewriter);
  return replace(rewriter, op, b.broadcastTo(op.getFill(), shapeOf(op)));
}

} // namespace acc
