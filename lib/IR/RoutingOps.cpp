#include "Rules.h"

namespace acc {

namespace {

/// `x` must have a row for each of the experts' numbers.
LogicalResult verifyRows(Operation *op, Value x, Value experts, StringRef what) {
  if (rankOf(x) == 0 || shapeOf(x).drop_back() != shapeOf(experts))
    return op->emitOpError() << "needs " << what << " with a row for each expert's number";
  return success();
}

LogicalResult verifyWeights(Operation *op, Value weights, bool transposed, Value x, Value y) {
  if (rankOf(weights) != 3)
    return op->emitOpError() << "needs weights of rank 3";
  int64_t k = shapeOf(x).back();
  int64_t n = shapeOf(y).back();
  return verifyShape(op, weights, {shapeOf(weights)[0], transposed ? n : k, transposed ? k : n},
                     "weights");
}

/// Factors 0, 1, ... are the dimensions of the rows, which are returned.
Dims addRowFactors(FactorRule &rule, Value experts, std::optional<Reduction> reduction) {
  return llvm::map_to_vector<6>(shapeOf(experts),
                                [&](int64_t size) { return rule.add(size, reduction); });
}

Dims followedBy(Dims dims, int64_t last) {
  dims.push_back(last);
  return dims;
}

} // namespace

//===--- Routed dot ---------------------------------------------------------------------------===//

LogicalResult RoutedDotOp::verify() {
  return success(succeeded(verifyRows(*this, getRows(), getExperts(), "an input")) &&
                 succeeded(verifyRows(*this, getResult(), getExperts(), "a result")) &&
                 succeeded(verifyWeights(*this, getWeights(), getTransposed(), getRows(), *this)));
}

Value RoutedDotOp::gradient(Builder &b, unsigned operand, Expr g) {
  g = b.convert(g, elementTypeOf(getRows()));
  if (operand == 0)
    return b.routedDot(g, getWeights(), getExperts(), !getTransposed());
  Type type = getWeights().getType();
  return getTransposed() ? RoutedOuterOp::create(b, type, g, getRows(), getExperts())
                         : RoutedOuterOp::create(b, type, getRows(), g, getExperts());
}

FactorRule RoutedDotOp::factors() {
  FactorRule rule(*this);
  Dims rows = addRowFactors(rule, getExperts(), std::nullopt);
  int64_t k = rule.add(shapeOf(getRows()).back(), Reduction::Sum);
  int64_t n = rule.add(shapeOf(getResult()).back());
  rule.operands = {followedBy(rows, k),
                   {FactorRule::none, getTransposed() ? n : k, getTransposed() ? k : n},
                   rows};
  rule.results = {followedBy(rows, n)};
  return rule;
}

int64_t RoutedDotOp::flops() {
  return 2 * countOf(getRows()) * shapeOf(getResult()).back() / static_cast<int64_t>(getShare());
}

LogicalResult RoutedDotOp::canonicalize(RoutedDotOp op, PatternRewriter &rewriter) {
  auto transpose = op.getWeights().getDefiningOp<TransposeOp>();
  if (!transpose || transpose.getPermutation() != ArrayRef<int64_t>{0, 2, 1})
    return failure();
  rewriter.modifyOpInPlace(op, [&] {
    op.getWeightsMutable().set(transpose.getInput());
    op.setTransposed(!op.getTransposed());
  });
  return success();
}

//===--- Routed outer -------------------------------------------------------------------------===//

LogicalResult RoutedOuterOp::verify() {
  return success(succeeded(verifyRows(*this, getLhs(), getExperts(), "operands")) &&
                 succeeded(verifyRows(*this, getRhs(), getExperts(), "operands")) &&
                 succeeded(verifyWeights(*this, getResult(), false, getLhs(), getRhs())));
}

Value RoutedOuterOp::gradient(Builder &b, unsigned operand, Expr g) {
  return b.routedDot(getOperand(1 - operand), b.convert(g, elementTypeOf(getLhs())), getExperts(),
                     /*transposed=*/operand == 0);
}

FactorRule RoutedOuterOp::factors() {
  FactorRule rule(*this);
  Dims rows = addRowFactors(rule, getExperts(), Reduction::Sum);
  int64_t m = rule.add(shapeOf(getLhs()).back());
  int64_t n = rule.add(shapeOf(getRhs()).back());
  rule.operands = {followedBy(rows, m), followedBy(rows, n), rows};
  rule.results = {{FactorRule::none, m, n}};
  return rule;
}

int64_t RoutedOuterOp::flops() {
  return 2 * countOf(getLhs()) * shapeOf(getRhs()).back() / static_cast<int64_t>(getShare());
}

//===--- Grouped matmul -----------------------------------------------------------------------===//

LogicalResult GroupedMatmulOp::verify() {
  Value matrices = sumsRows() ? getResult() : getRhs();
  Value other = sumsRows() ? getRhs() : getResult();
  if (rankOf(getLhs()) != 2 || rankOf(other) != 2 || shapeOf(other)[0] != shapeOf(getLhs())[0])
    return emitOpError() << "needs two matrices of the same rows";
  return success(succeeded(verifyWeights(*this, matrices, getTransposed(), getLhs(), other)) &&
                 succeeded(verifyShape(*this, getStarts(), shapeOf(matrices)[0], "starts")));
}

int64_t GroupedMatmulOp::flops() {
  return 2 * countOf(getLhs()) * shapeOf(getResult()).back() / static_cast<int64_t>(getShare());
}

bool GroupedMatmulOp::acceptsView(unsigned operand, const StridedView &view) {
  // cuDNN reads in pieces of 16 bytes.
  return view.isContiguous() && view.offset % 8 == 0;
}

} // namespace acc
