#include "Rules.h"

#include "acc/IR/Attention.h"

#include "acc/Program/Random.h"

#include <cmath>

namespace acc {

namespace {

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
  if (!op.getLimits().empty() && op.getLimits().size() != 3)
    return op.emitOpError() << "needs three limits, or none";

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
  for (auto [index, limit] : llvm::enumerate(op.getLimits()))
    expected.emplace_back(limit, Shape{q[Batch], (index < 2 ? q : k)[Length]}, "limits");
  for (const auto &[value, shape, what] : expected)
    if (value && failed(verifyShape(op, value, shape, what)))
      return failure();
  return success();
}

/// The batch and the key heads are independent. So are the queries, unless their places count.
template <typename Op>
FactorRule attentionFactors(Op op) {
  constexpr bool isGradient = std::is_same_v<Op, AttentionGradientOp>;
  FactorRule rule(op);
  int64_t batch = rule.add(shapeOf(op.getQ())[Batch]);
  int64_t heads = rule.add(shapeOf(op.getK())[Heads]);
  int64_t queries = op.getCausal() || op.getDropoutKeys()
                        ? FactorRule::none
                        : rule.add(shapeOf(op.getQ())[Length],
                                   isGradient ? std::optional(Reduction::Sum) : std::nullopt);
  Dims ofQueries{batch, queries, heads, FactorRule::none};
  Dims ofKeys{batch, FactorRule::none, heads, FactorRule::none};
  Dims statistics{batch, heads, queries};

  rule.operands = {ofQueries, ofKeys, ofKeys};
  if (Value bias = op.getBias())
    rule.operands.push_back({shapeOf(bias)[0] > 1 ? batch : FactorRule::none,
                             shapeOf(bias)[1] > 1 ? heads : FactorRule::none, queries,
                             FactorRule::none});
  if (op.getDropoutKeys())
    rule.operands.push_back({batch, heads});
  if (!op.getLimits().empty())
    rule.operands.append({{batch, queries}, {batch, queries}, {batch, FactorRule::none}});
  if (isGradient) {
    rule.operands.append({ofQueries, statistics, ofQueries});
    rule.results = {ofQueries, ofKeys, ofKeys};
  } else {
    rule.results = {ofQueries, statistics};
  }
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

Limits Limits::of(Builder &b, ValueRange given, Value q, Value k) {
  if (!given.empty())
    return {given[0], given[1], given[2]};
  auto full = [&](int64_t value) {
    return b.full(shapeOf(q).take_front(2), b.getI32Type(), static_cast<double>(value));
  };
  Expr places = b.make<IotaOp>(RankedTensorType::get(shapeOf(k).take_front(2), b.getI32Type()), 1);
  return {full(1), full(shapeOf(k)[Length]), places + 1.0};
}

Expr Limits::mask(Builder &b, ArrayRef<int64_t> shape) const {
  Expr rank = b.broadcast(ranks, shape, {0, 3});
  return b.logicalAnd(rank >= b.broadcast(first, shape, {0, 2}),
                      rank <= b.broadcast(last, shape, {0, 2}));
}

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
                                     getLimits(), getScaleAttr(), getCausalAttr(), getDropoutAttr(),
                                     getResult(), getStatistics(), g)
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
  if (!getLimits().empty())
    scores = b.select(Limits::of(b, getLimits(), getQ(), getK()).mask(b, shape), scores, -HUGE_VAL);
  // A row with no key gets finite scores, and then no weight: NaN reaches neither direction.
  Expr hasKey = b.full(shape, b.getI1Type(), 1);
  if (getBias() || !getLimits().empty()) {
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
