#include "Rules.h"

#include <map>

namespace acc {

namespace {

bool has(StringRef letters, char letter) { return letters.contains(letter); }

/// Moves a reshape's merging of an operand's free dimensions to after the dot, so that the batch
/// stays a dimension of its own. Dimensions that both operands have are still merged before it.
Value dotBeforeMerge(Builder &b, DotOp op, unsigned side) {
  auto reshape = op.getOperand(side).getDefiningOp<ReshapeOp>();
  if (!reshape || rankOf(reshape.getInput()) <= rankOf(reshape) || countOf(reshape) == 0)
    return {};
  Einsum formula = op.getEinsum();
  std::string &letters = side == 0 ? formula.lhs : formula.rhs;
  const std::string &others = side == 0 ? formula.rhs : formula.lhs;
  ArrayRef<int64_t> source = shapeOf(reshape.getInput());
  if (llvm::is_contained(source, 1) || llvm::is_contained(shapeOf(reshape), 1))
    return {};
  std::string unmerged;
  Shape shape;
  char fresh = 'A';
  for (const ReshapeGroup &group : reshapeGroups(source, shapeOf(reshape))) {
    char letter = letters[group.to.front()];
    if (group.to.size() != 1)
      return {};
    Shape sizes = has(others, letter) ? pick(shapeOf(reshape), group.to) : pick(source, group.from);
    llvm::append_range(shape, sizes);
    std::string parts(1, letter);
    while (parts.size() < sizes.size())
      parts += fresh++;
    unmerged += parts;
    if (parts.size() > 1)
      formula.result.replace(formula.result.find(letter), 1, parts);
  }
  if (unmerged == letters)
    return {};
  letters = unmerged;
  Value operand = b.reshape(reshape.getInput(), shape);
  Value lhs = side == 0 ? operand : op.getLhs();
  Value rhs = side == 1 ? operand : op.getRhs();
  return b.reshape(b.dot(formula, lhs, rhs, elementTypeOf(op)), shapeOf(op));
}

} // namespace

//===--- Dot ----------------------------------------------------------------------------------===//

LogicalResult DotOp::verify() {
  Einsum formula = getEinsum();
  std::map<char, SmallVector<int64_t>> sizes;
  for (auto [letters, value] : {std::pair<StringRef, Value>(formula.lhs, getLhs()),
                                {formula.rhs, getRhs()},
                                {formula.result, getResult()}}) {
    if (static_cast<int64_t>(letters.size()) != rankOf(value))
      return emitOpError() << "needs a letter for each dimension";
    for (auto [letter, size] : llvm::zip(letters, shapeOf(value))) {
      if (letter < 'a' || letter > 'z' || letters.count(letter) > 1)
        return emitOpError() << "needs distinct lower-case letters within a tensor";
      sizes[letter].push_back(size);
    }
  }
  for (const auto &[letter, found] : sizes)
    if (found.size() < 2 || !llvm::all_equal(found))
      return emitOpError() << "needs '" << StringRef(&letter, 1)
                           << "' in two tensors or more, with one size";
  return success();
}

Value DotOp::gradient(Builder &b, unsigned operand, Expr g) {
  auto [lhs, rhs, result] = getEinsum();
  g = b.convert(g, elementTypeOf(getLhs()));
  return operand == 0 ? b.dot({result, rhs, lhs}, g, getRhs())
                      : b.dot({lhs, result, rhs}, getLhs(), g);
}

SmallVector<Value> DotOp::stablehlo(Builder &b) {
  Einsum formula = getEinsum();
  Dims lhsBatch, rhsBatch, lhsSummed, rhsSummed;
  // StableHLO's result has the batch, and then the other dimensions of each side.
  std::string batch, others;
  for (auto [dim, letter] : llvm::enumerate(formula.lhs)) {
    if (size_t partner = formula.rhs.find(letter); partner == std::string::npos) {
      others += letter;
    } else {
      bool isBatch = llvm::is_contained(formula.result, letter);
      (isBatch ? lhsBatch : lhsSummed).push_back(static_cast<int64_t>(dim));
      (isBatch ? rhsBatch : rhsSummed).push_back(static_cast<int64_t>(partner));
      batch.append(isBatch ? 1 : 0, letter);
    }
  }
  llvm::copy_if(formula.rhs, std::back_inserter(others),
                [&](char letter) { return !llvm::is_contained(formula.lhs, letter); });
  Dims order = llvm::map_to_vector(batch + others, [&](char letter) {
    return static_cast<int64_t>(formula.result.find(letter));
  });
  Attribute numbers =
      hlo::attribute(b, "dot<lhs_batching_dimensions = " + hlo::list(lhsBatch) +
                            ", rhs_batching_dimensions = " + hlo::list(rhsBatch) +
                            ", lhs_contracting_dimensions = " + hlo::list(lhsSummed) +
                            ", rhs_contracting_dimensions = " + hlo::list(rhsSummed) + ">");
  Value product =
      hlo::make(b, "dot_general", getOperands(),
                RankedTensorType::get(pick(shapeOf(*this), order), wideFloatOf(getLhs())),
                {{"dot_dimension_numbers", numbers}, hlo::precisionOf(b, getLhs())});
  return {b.transpose(b.convert(product, elementTypeOf(*this)), inverse(order))};
}

FactorRule DotOp::factors() {
  FactorRule rule(*this);
  Einsum formula = getEinsum();
  std::string seen;
  auto assign = [&](StringRef letters, Value value, Dims &dims) {
    for (auto [letter, size, factor] : llvm::zip(letters, shapeOf(value), dims)) {
      if (!has(seen, letter)) {
        seen += letter;
        rule.add(size, has(formula.result, letter) ? std::nullopt : std::optional(Reduction::Sum));
      }
      factor = static_cast<int64_t>(seen.find(letter));
    }
  };
  assign(formula.lhs, getLhs(), rule.operands[0]);
  assign(formula.rhs, getRhs(), rule.operands[1]);
  assign(formula.result, getResult(), rule.results[0]);
  return rule;
}

int64_t DotOp::flops() {
  int64_t count = 2;
  for (const FactorRule::Factor &factor : factors().factors)
    count *= factor.size;
  return count;
}

LogicalResult DotOp::canonicalize(DotOp op, PatternRewriter &rewriter) {
  Builder b(op.getLoc(), rewriter);
  for (unsigned side : {0, 1}) {
    if (auto transpose = op.getOperand(side).getDefiningOp<TransposeOp>()) {
      Einsum formula = op.getEinsum();
      std::string &letters = side == 0 ? formula.lhs : formula.rhs;
      for (auto [letter, dim] : llvm::zip(std::string(letters), transpose.getPermutation()))
        letters[dim] = letter;
      rewriter.modifyOpInPlace(op, [&] {
        op.setFormula(formula.str());
        op.setOperand(side, transpose.getInput());
      });
      return success();
    }
    if (Value moved = dotBeforeMerge(b, op, side))
      return replace(rewriter, op, moved);
  }
  return failure();
}

//===--- Matmul -------------------------------------------------------------------------------===//

LogicalResult MatmulOp::verify() {
  if (rankOf(getLhs()) != 3 || rankOf(getRhs()) != 3)
    return emitOpError() << "needs operands of rank 3";
  ArrayRef<int64_t> lhs = shapeOf(getLhs());
  int64_t n = shapeOf(getRhs())[2];
  if (isFp8(getLhs()) ? !isFp8(getRhs()) || getScales().size() != 2
                      : elementTypeOf(getLhs()) != elementTypeOf(getRhs()) || !getScales().empty())
    return emitOpError() << "needs operands of one element type, or two of fp8 with their scales";
  for (Value added : {Value(getBias()), Value(getAddend())})
    if (added && elementTypeOf(added) != elementTypeOf(getResult()))
      return emitOpError() << "needs a bias and an addend of the result's element type";
  if ((getBias() && failed(verifyShape(*this, getBias(), {n}, "a bias"))) ||
      (getAddend() && failed(verifyShape(*this, getAddend(), shapeOf(getResult()), "an addend"))))
    return failure();
  return success(succeeded(verifyShape(*this, getRhs(), {lhs[0], lhs[2], n}, "a right operand")) &&
                 succeeded(verifyShape(*this, getResult(), {lhs[0], lhs[1], n}, "a result")));
}

int64_t MatmulOp::flops() { return 2 * countOf(getResult()) * shapeOf(getLhs())[2]; }

bool MatmulOp::acceptsView(unsigned operand, const StridedView &view) {
  if (operand >= 2)
    return view.isContiguous();
  std::optional<MatrixLayout> layout = MatrixLayout::of(view);
  // cuBLASLt takes fp8 only with the contracted dimension innermost, in aligned lines.
  constexpr int64_t fp8Alignment = 16;
  return layout && (!isFp8(getLhs()) ||
                    (layout->transposed == (operand == 1) && view.offset % fp8Alignment == 0 &&
                     layout->leading % fp8Alignment == 0));
}

//===--- Reduce -------------------------------------------------------------------------------===//

LogicalResult ReduceOp::verify() {
  if (failed(verifyDims(*this, getDims(), rankOf(getInput()))))
    return failure();
  if (!llvm::is_sorted(getDims()))
    return emitOpError() << "needs increasing dimensions";
  Shape kept = pick(shapeOf(getInput()), otherDims(getDims(), rankOf(getInput())));
  return verifyShape(*this, getResult(), kept, "a result");
}

int64_t ReduceOp::getReducedCount() { return product(pick(shapeOf(getInput()), getDims())); }

bool ReduceOp::reducesRows() {
  ArrayRef<int64_t> shape = shapeOf(getInput());
  const auto *first = llvm::find_if(getDims(), [&](int64_t dim) { return shape[dim] != 1; });
  return first != getDims().end() && product(shape.drop_front(*first)) == getReducedCount();
}

Value ReduceOp::gradient(Builder &b, unsigned operand, Expr g) {
  Expr x = b(getInput());
  auto spread = [&](Value reduced) { return b.spread(reduced, x, getDims()); };
  auto count = [&](Value flags) { return b.sum(b.convert(flags, elementTypeOf(x)), getDims()); };
  if (getKind() == Reduction::Sum)
    return spread(g);
  if (getKind() != Reduction::Product) {
    // Ties share the gradient.
    Expr chosen = equal(x, spread(getResult()));
    return b.select(chosen, spread(g / b.maximum(count(chosen), 1.0)), 0.0);
  }
  // The product of the other elements, without dividing by zero.
  Expr isZero = equal(x, 0.0);
  Expr nonZero = b.select(isZero, 1.0, x);
  Expr others = spread(g * b.reduce(Reduction::Product, nonZero, getDims())) / nonZero;
  Expr otherZeros = spread(count(isZero)) - b.convert(isZero, elementTypeOf(x));
  return b.select(otherZeros > 0.0, 0.0, others);
}

SmallVector<Value> ReduceOp::stablehlo(Builder &b) {
  return {hlo::makeCombining(b, "reduce", getKind(),
                             {getInput(), b.identity(getKind(), {}, elementTypeOf(*this))},
                             getType(), {{"dimensions", getDimsAttr()}})};
}

FactorRule ReduceOp::factors() {
  FactorRule rule(*this);
  for (int64_t dim : dimRange(0, rankOf(getInput())))
    rule.operands[0][dim] =
        rule.add(shapeOf(getInput())[dim],
                 llvm::is_contained(getDims(), dim) ? std::optional(getKind()) : std::nullopt);
  rule.results[0] = otherDims(getDims(), rankOf(getInput()));
  if (getKind() == Reduction::Sum)
    rule.linear = {0};
  return rule;
}

int64_t ReduceOp::flops() { return countOf(getInput()); }

int64_t combineIntegers(Reduction kind, int64_t a, int64_t b) {
  if (kind == Reduction::Max || kind == Reduction::Min)
    return kind == Reduction::Max ? std::max(a, b) : std::min(a, b);
  auto [x, y] = std::pair<uint64_t, uint64_t>(a, b);
  return static_cast<int64_t>(kind == Reduction::Sum ? x + y : x * y);
}

DenseElementsAttr ReduceOp::evaluate(ArrayRef<DenseElementsAttr> operands) {
  if (isFloat(getInput()) || countOf(getInput()) == 0)
    return {};
  SmallVector<int64_t> values = integersOf(operands.front());
  SmallVector<std::optional<int64_t>> totals(countOf(getResult()));
  Dims kept = otherDims(getDims(), rankOf(getInput()));
  const int64_t *value = values.begin();
  forEachIndex(shapeOf(getInput()), [&](ArrayRef<int64_t> index) {
    std::optional<int64_t> &total = totals[positionOf(pick(index, kept), shapeOf(getResult()))];
    total = total ? combineIntegers(getKind(), *total, *value) : *value;
    ++value;
  });
  return makeIntegers(getType(), llvm::map_to_vector(totals, [](auto total) { return *total; }));
}

OpFoldResult ReduceOp::fold(FoldAdaptor adaptor) {
  return getDims().empty() ? getInput() : OpFoldResult();
}

LogicalResult ReduceOp::canonicalize(ReduceOp op, PatternRewriter &rewriter) {
  Builder b(op.getLoc(), rewriter);
  if (op.getReducedCount() == 0)
    return replace(rewriter, op, b.identity(op.getKind(), shapeOf(op), elementTypeOf(op)));
  if (op.getReducedCount() == 1)
    return replace(rewriter, op, b.reshape(op.getInput(), shapeOf(op)));
  std::optional<double> repeated = splatOf(op.getInput());
  if (repeated && op.getKind() == Reduction::Sum)
    return replace(rewriter, op,
                   b.fullLike(op, *repeated * static_cast<double>(op.getReducedCount())));
  return failure();
}

} // namespace acc
