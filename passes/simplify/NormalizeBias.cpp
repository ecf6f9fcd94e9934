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
  if (mayBe([](double level) { return std::isfinite(level) && level <= absorbsScores; }))
    op.getQMutable().assign(zeroWhere(highest <= absorbsScores, op.getQ()));
  if (mayBe([](double level) { return std::isinf(level); })) {
    b.setInsertionPointAfter(op);
    Value result = zeroWhere(hasNoKey, op.getResult());
    if (result != op.getResult())
      op.getResult().replaceAllUsesExcept(result, result.getDefiningOp());
  }
}

struct NormalizeBias : impl::NormalizeBiasBase<NormalizeBias> {
  void runOnOperation() override {
    for (AttentionOp op : collect<AttentionOp>(getOperation()))
      if (op.getBias())
        normalize(op);
  }
};

} // namespace
} // namespace acc
