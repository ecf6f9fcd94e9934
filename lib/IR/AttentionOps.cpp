#include "Rules.h"

#include "acc/Program/Random.h"

#include <cmath>

namespace acc {

namespace {

/// Dimensions of q, k, v and the result.
enum AttentionDim : uint8_t { Batch, Length, Heads, Width };

template <typename Op>
Shape scoreShape(Op op) {
  ArrayRef<int64_t> q = shapeOf(op.getQ());
  return {q[Batch], q[Heads], q[Length], shapeOf(op.getK())[Length]};
}

template <typename Op>
LogicalResult verifyAttention(Op op, Value output) {
  if (rankOf(op.getQ()) != 4 || rankOf(op.getK()) != 4)
    return op.emitOpError() << "needs q, k and v of rank 4";
  ArrayRef<int64_t> q = shapeOf(op.getQ());
  ArrayRef<int64_t> k = shapeOf(op.getK());
  Shape scores = scoreShape(op);
  if (k[Heads] == 0 || q[Heads] % k[Heads] != 0)
    return op.emitOpError() << "needs key heads that divide the query heads";
  if (op.getCausal() && q[Length] != k[Length])
    return op.emitOpError() << "needs as many keys as queries to be causal";
  if (op.getDropout().isZero() == static_cast<bool>(op.getDropoutKeys()))
    return op.emitOpError() << "needs dropout keys exactly when it has dropout";
  SmallVector<std::tuple<Value, Shape, StringRef>> expected{
      {op.getK(), {q[Batch], k[Length], k[Heads], q[Width]}, "k"},
      {op.getV(), Shape(k), "v"},
      {output, Shape(q), "an output"},
      {op.getStatistics(), {scores[0], scores[1], scores[2]}, "statistics"},
      {op.getDropoutKeys(), {scores[0], scores[1]}, "dropout keys"}};
  if (Value bias = op.getBias(); bias && rankOf(bias) == 4)
    for (int dim : {0, 1})
      scores[dim] = shapeOf(bias)[dim] == 1 ? 1 : scores[dim];
  expected.emplace_back(op.getBias(), scores, "a bias");
  for (const auto &[value, shape, what] : expected)
    if (value && failed(verifyShape(op, value, shape, what)))
      return failure();
  return success();
}

/// The batch and the key heads are independent.
template <typename Op>
FactorRule attentionFactors(Op op) {
  FactorRule rule(op);
  int64_t batch = rule.add(shapeOf(op.getQ())[Batch]);
  int64_t heads = rule.add(shapeOf(op.getK())[Heads]);
  auto assign = [&](Value value, Dims &dims) {
    bool isBias = value == op.getBias();
    int headDim = isBias || rankOf(value) < 4 ? 1 : Heads;
    if (!isBias || shapeOf(value)[Batch] > 1)
      dims[Batch] = batch;
    if (!isBias || shapeOf(value)[headDim] > 1)
      dims[headDim] = heads;
  };
  for (auto [value, dims] : llvm::zip(op->getOperands(), rule.operands))
    assign(value, dims);
  for (auto [value, dims] : llvm::zip(op->getResults(), rule.results))
    assign(value, dims);
  return rule;
}

template <typename Op>
int64_t scoreProductFlops(Op op) {
  return (op.getCausal() ? 1 : 2) * product(scoreShape(op)) * shapeOf(op.getQ())[Width];
}

template <typename Op>
bool attentionAcceptsView(Op op, unsigned operand, const StridedView &view) {
  if (view.shape.size() < 4 || op->getOperand(operand) == op.getBias())
    return view.isContiguous();
  // cuDNN reads in pieces of 16 bytes.
  auto isAligned = [](int64_t elements) { return elements >= 0 && elements % 8 == 0; };
  return view.isContiguous() || (view.strides[Width] == 1 && isAligned(view.offset) &&
                                 llvm::all_of(ArrayRef(view.strides).drop_back(), isAligned));
}

} // namespace

LogicalResult AttentionOp::verify() { return verifyAttention(*this, getResult()); }
FactorRule AttentionOp::factors() { return attentionFactors(*this); }
int64_t AttentionOp::flops() { return 2 * scoreProductFlops(*this); }
bool AttentionOp::acceptsView(unsigned operand, const StridedView &view) {
  return attentionAcceptsView(*this, operand, view);
}

Value AttentionOp::gradient(Builder &b, unsigned operand, Expr g) {
  assert(operand < 3 && "attention with a trainable bias is decomposed before differentiating");
  // Built once for each of q, k and v; CSE leaves one.
  return AttentionGradientOp::create(b, getQ().getType(), getK().getType(), getV().getType(),
                                     getQ(), getK(), getV(), getBias(), getDropoutKeys(),
                                     getScaleAttr(), getCausalAttr(), getDropoutAttr(), getResult(),
                                     getStatistics(), g)
      .getResult(operand);
}

SmallVector<Value> AttentionOp::decompose(Builder &b) {
  ArrayRef<int64_t> q = shapeOf(getQ());
  ArrayRef<int64_t> k = shapeOf(getK());
  auto perQueryHead = [&](Value x) -> Value {
    Shape grouped{k[Batch], k[Length], k[Heads], q[Heads] / k[Heads], k[Width]};
    return b.reshape(b.broadcast(x, grouped, {0, 1, 2, 4}), withSize(k, Heads, q[Heads]));
  };
  Shape shape = scoreShape(*this);
  Expr scores =
      b.dot({"bihw", "bjhw", "bhij"}, getQ(), perQueryHead(getK())) * getScale().convertToDouble();
  if (getBias())
    scores = scores + getBias();
  if (getCausal()) {
    Expr key = b.iota(shape, 3);
    scores = b.select(key <= b.iota(shape, 2), scores, -HUGE_VAL);
  }
  // A row with no key gets finite scores, and then no weight: NaN reaches neither direction.
  Expr hasKey = b.full(shape, b.getI1Type(), 1);
  if (getBias()) {
    hasKey = b.spread(notEqual(b.reduce(Reduction::Max, scores, 3), -HUGE_VAL), scores, 3);
    scores = b.select(hasKey, scores, 0.0);
  }
  Expr weights = b.select(hasKey, b.make<SoftmaxOp>(scores, 3), 0.0);
  if (getDropoutKeys()) {
    Value keys = b.broadcast(getDropoutKeys(), shape, {0, 1});
    auto counters = RankedTensorType::get(shape, b.getI32Type());
    Expr row = b.make<IotaOp>(counters, 2) * static_cast<double>(program::countersPerQuery);
    weights =
        b.drop(weights, keys, b.make<IotaOp>(counters, 3) + row, getDropout().convertToFloat());
  }
  return {b.dot({"bhij", "bjhw", "bihw"}, weights, perQueryHead(getV())),
          b.fullLike(getStatistics(), 0)};
}

LogicalResult AttentionGradientOp::verify() {
  if (getResultTypes() != ValueRange({getQ(), getK(), getV()}).getTypes() ||
      getOutputGradient().getType() != getOutput().getType())
    return emitOpError() << "needs each gradient to have its value's type";
  return verifyAttention(*this, getOutput());
}
FactorRule AttentionGradientOp::factors() { return attentionFactors(*this); }
int64_t AttentionGradientOp::flops() { return 5 * scoreProductFlops(*this); }
bool AttentionGradientOp::acceptsView(unsigned operand, const StridedView &view) {
  return attentionAcceptsView(*this, operand, view);
}

} // namespace acc
