#include "../Rewriting.h"

#include "acc/Program/Instructions.h"

#include <cmath>

namespace acc {

#define GEN_PASS_DEF_NORMALIZEBIAS
#include "acc/Passes/Passes.h.inc"

namespace {

// A bias is [batch, heads, queries, keys].
constexpr int64_t queryDim = 2;
constexpr int64_t keyDim = 3;
/// In fp32, a score that is added to this leaves no trace.
constexpr double absorbsScores = -1e8;

/// The numbers that a mask chooses between; none if the bias is anything else.
SmallVector<double, 2> levelsOf(Value bias) {
  while (isa_and_nonnull<BroadcastOp, ReshapeOp, SliceOp, TransposeOp>(bias.getDefiningOp()))
    bias = bias.getDefiningOp()->getOperand(0);
  auto select = bias.getDefiningOp<arith::SelectOp>();
  if (!select || !splatOf(select.getTrueValue()) || !splatOf(select.getFalseValue()))
    return {};
  return {*splatOf(select.getTrueValue()), *splatOf(select.getFalseValue())};
}

/// A function of k alone, with the gradient that the `absorbed` queries give it. Each of those
/// weighs its keys alike, so to first order its result is linear in its scores. It is exact if they
/// all weigh the same keys, and under dropout it is the mean over the masks.
Expr linearisedInKeys(Builder &b, AttentionOp op, Value absorbed, Value isWeighed) {
  Shape shape = withSize(shapeOf(op.getK()), 2, shapeOf(op.getQ())[2]);
  auto perQueryHead = [&](Value x) {
    ArrayRef<int64_t> own = shapeOf(x);
    Shape grouped{own[0], own[1], own[2], shape[2] / own[2], own[3]};
    return b.reshape(b.broadcast(x, grouped, {0, 1, 2, 4}), shape);
  };
  Expr counts =
      b.convert(b.logicalAnd(isWeighed, b.spread(absorbed, isWeighed, keyDim)), b.getF32Type());
  counts = b.sum(counts, queryDim);
  Expr shares = counts / b.spread(b.maximum(b.sum(counts, 2), 1.0), counts, 2);
  shares = b.broadcast(shares, shape, {0, 2, 1});
  Expr v = perQueryHead(b.stopGradient(op.getV()));
  Expr deviations = shares * (v - b.spread(b.sum(shares * v, 1), v, 1));
  Expr covariance = b.dot({"bjhw", "bjhu", "bhwu"}, perQueryHead(op.getK()), deviations);
  Expr q = b.select(b.broadcast(absorbed, shapeOf(op.getQ()), {0, 2, 1}), b.stopGradient(op.getQ()),
                    0.0);
  return b.dot({"bihw", "bhwu", "bihu"}, q, covariance * op.getScale().convertToDouble());
}

void normalize(AttentionOp op) {
  Builder b(op);
  SmallVector<double, 2> levels = levelsOf(op.getBias());
  auto mayBe = [&](auto holds) { return levels.empty() || llvm::any_of(levels, holds); };
  Expr bias = b(op.getBias());
  if (op.getCausal()) {
    Expr key = b.iota(shapeOf(bias), keyDim);
    bias = b.select(key <= b.iota(shapeOf(bias), queryDim), bias, -HUGE_VAL);
  }
  Expr highest = b.reduce(Reduction::Max, bias, keyDim);
  Expr hasNoKey = equal(highest, -HUGE_VAL);
  Expr shifted = b.maximum(bias - b.spread(highest, bias, keyDim), program::lowestBias);
  op.getBiasMutable().assign(b.select(b.spread(hasNoKey, bias, keyDim), 0.0, shifted));

  // `x` is [batch, queries, heads, width].
  auto zeroWhere = [&](Value queries, Value x) {
    return b.select(b.broadcast(queries, shapeOf(x), {0, 2, 1}), 0.0, x);
  };
  auto uses = llvm::to_vector(llvm::make_pointer_range(op.getResult().getUses()));
  Value linearised;
  if (mayBe([](double level) { return std::isfinite(level) && level <= absorbsScores; })) {
    // PyTorch differentiates such scores all the same.
    Expr absorbed = highest <= absorbsScores;
    linearised = linearisedInKeys(b, op, absorbed, equal(shifted, 0.0));
    op.getQMutable().assign(b.withGradientOf(zeroWhere(absorbed, op.getQ()), op.getQ()));
  }
  b.setInsertionPointAfter(op);
  Value result = op.getResult();
  if (linearised)
    result = b.add(result, b.make<VariationOp>(linearised));
  if (mayBe([](double level) { return std::isinf(level); }))
    result = zeroWhere(hasNoKey, result);
  for (OpOperand *use : uses)
    use->set(result);
}

/// cuDNN masks a key by lowering its score, which shows in the statistics of a query that has none.
void zeroQueriesWithoutKeys(AttentionOp op) {
  auto uses = llvm::to_vector(llvm::make_pointer_range(op.getResult().getUses()));
  Builder b(op.getLoc(), op->getNextNode());
  Value hasNoKey = b.stopGradient(op.getStatistics()) < program::lowestBias / 2;
  Value result =
      b.select(b.broadcast(hasNoKey, shapeOf(op.getQ()), {0, 2, 1}), 0.0, op.getResult());
  for (OpOperand *use : uses)
    use->set(result);
}

struct NormalizeBias : impl::NormalizeBiasBase<NormalizeBias> {
  void runOnOperation() override {
    for (AttentionOp op : collect<AttentionOp>(getOperation()))
      if (op.getBias())
        normalize(op);
      else if (!op.getLimits().empty())
        zeroQueriesWithoutKeys(op);
  }
};

} // namespace
} // namespace acc
