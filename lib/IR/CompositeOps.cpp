#include "Rules.h"

namespace acc {

namespace {

/// Subtracting the maximum keeps exp finite, and changes neither result nor gradient.
struct ShiftedExponentials {
  Expr largest, shifted, exponentials, total;

  ShiftedExponentials(Builder &b, Value x, int64_t dim)
      : largest(b.stopGradient(b.reduce(Reduction::Max, x, dim))),
        shifted(b(x) - b.spread(largest, x, dim)), exponentials(b.exp(shifted)),
        total(b.sum(exponentials, dim)) {}
};

Expr isLabel(Builder &b, CrossEntropyOp op) {
  int64_t last = rankOf(op.getLabels());
  // 32-bit classes compare at the width of the floats beside them.
  Expr classes = b.make<IotaOp>(typeOf(op.getLogits()).clone(b.getI32Type()), last);
  return equal(classes, b.spread(b.convert(op.getLabels(), b.getI32Type()), classes, last));
}

LogicalResult verifyOnePerRow(Operation *op, Value rows, Value value, StringRef what) {
  if (rankOf(rows) == 0)
    return op->emitOpError() << "needs at least one dimension";
  return verifyShape(op, value, shapeOf(rows).drop_back(), what);
}

} // namespace

//===--- Softmax ------------------------------------------------------------------------------===//

LogicalResult SoftmaxOp::verify() { return verifyDims(*this, getDim(), rankOf(getInput())); }

FactorRule SoftmaxOp::factors() { return FactorRule::aligned(*this, getDim()); }

SmallVector<Value> SoftmaxOp::decompose(Builder &b) {
  auto dim = static_cast<int64_t>(getDim());
  ShiftedExponentials parts(b, getInput(), dim);
  return {parts.exponentials * b.spread(1.0 / parts.total, getInput(), dim)};
}

Value SoftmaxOp::gradient(Builder &b, unsigned operand, Expr g) {
  Expr y = b(getResult());
  return y * (g - b.spread(b.sum(g * y, getDim()), y, getDim()));
}

LogicalResult LogSoftmaxOp::verify() { return verifyDims(*this, getDim(), rankOf(getInput())); }

FactorRule LogSoftmaxOp::factors() { return FactorRule::aligned(*this, getDim()); }

SmallVector<Value> LogSoftmaxOp::decompose(Builder &b) {
  auto dim = static_cast<int64_t>(getDim());
  ShiftedExponentials parts(b, getInput(), dim);
  return {parts.shifted - b.spread(b.log(parts.total), getInput(), dim)};
}

Value LogSoftmaxOp::gradient(Builder &b, unsigned operand, Expr g) {
  Expr total = b.spread(b.sum(g, getDim()), g, getDim());
  return g - b.exp(getResult()) * total;
}

//===--- Normalize ----------------------------------------------------------------------------===//

LogicalResult NormalizeOp::verify() {
  return verifyOnePerRow(*this, getInput(), getScale(), "a scale");
}

FactorRule NormalizeOp::factors() { return FactorRule::aligned(*this, rankOf(getInput()) - 1); }

SmallVector<Value> NormalizeOp::decompose(Builder &b) {
  int64_t last = rankOf(getInput()) - 1;
  Expr x = b(getInput());
  if (getCentered())
    x = x - b.spread(b.mean(x, last), x, last);
  Expr scale = b.make<math::RsqrtOp>(b.mean(x * x, last) + getEpsilon().convertToDouble());
  return {x * b.spread(scale, x, last), scale};
}

Value NormalizeOp::gradient(Builder &b, unsigned operand, Expr g) {
  int64_t last = rankOf(g) - 1;
  auto rowMean = [&](Value x) {
    return b.spread(b.sum(x, last) / static_cast<double>(shapeOf(x).back()), x, last);
  };
  Expr y = b(getResult());
  Expr projected = g - y * rowMean(g * y);
  if (getCentered())
    projected = projected - rowMean(g);
  return projected * b.spread(getScale(), g, last);
}

//===--- CrossEntropy -------------------------------------------------------------------------===//

LogicalResult CrossEntropyOp::verify() {
  return success(succeeded(verifyOnePerRow(*this, getLogits(), getLabels(), "labels")) &&
                 succeeded(verifyOnePerRow(*this, getLogits(), getResult(), "a result")));
}

FactorRule CrossEntropyOp::factors() { return FactorRule::aligned(*this); }

SmallVector<Value> CrossEntropyOp::decompose(Builder &b) {
  int64_t last = rankOf(getLabels());
  ShiftedExponentials parts(b, getLogits(), last);
  Expr logTotal = b.log(parts.total);
  Expr counted = notEqual(b(getLabels()), static_cast<double>(getIgnored()));
  // A sum along the row, unlike a gather, shares the passes that are made anyway.
  Expr chosen = b.sum(b.select(isLabel(b, *this), getLogits(), 0.0), last) - parts.largest;
  Expr loss = b.select(counted, logTotal - chosen, 0.0);
  return {loss, parts.largest + logTotal};
}

Value CrossEntropyOp::gradient(Builder &b, unsigned operand, Expr g) {
  Expr logits = b(getLogits());
  int64_t last = rankOf(getLabels());
  auto spread = [&](Value perRow) { return b.spread(perRow, logits, last); };
  Expr weight = b.select(notEqual(b(getLabels()), static_cast<double>(getIgnored())), g, 0.0);
  Expr probability = b.exp(logits - spread(getLogSumExp()));
  Expr error = b.select(isLabel(b, *this), probability - 1.0, probability);
  return error * spread(weight);
}

//===--- Dropout ------------------------------------------------------------------------------===//

LogicalResult DropoutOp::verify() {
  if (!getExtents().empty() && std::ssize(getExtents()) != rankOf(getInput()))
    return emitOpError() << "needs an extent for each dimension, or none";
  float probability = getProbability().convertToFloat();
  if (probability >= 0 && probability <= 1)
    return success();
  return emitOpError() << "needs a probability from 0 to 1";
}

FactorRule DropoutOp::factors() { return FactorRule::aligned(*this); }

SmallVector<Value> DropoutOp::decompose(Builder &b) {
  Value key = b.randomKey(static_cast<int64_t>(getStream()));
  return {b.drop(getInput(), key, b.linearIndex(shapeOf(getInput()), getExtents()),
                 getProbability().convertToFloat())};
}

Value DropoutOp::gradient(Builder &b, unsigned operand, Expr g) {
  return b.make<DropoutOp>(g, getProbabilityAttr(), getStreamAttr(), getExtents());
}

} // namespace acc
