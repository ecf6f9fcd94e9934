#include "../Rewriting.h"

namespace acc {

#define GEN_PASS_DEF_RAISECOMPOSITES
#include "acc/Passes/Passes.h.inc"

namespace {

/// The value of which `value` repeats one element along each row.
Value perRow(Value value) {
  auto broadcast = value.getDefiningOp<BroadcastOp>();
  if (!broadcast || rankOf(value) == 0 || !isUniformAlong(value, rankOf(value) - 1) ||
      countOf(broadcast.getInput()) * shapeOf(value).back() != countOf(value))
    return {};
  return withoutReshapes(broadcast.getInput());
}

/// x, if `value` is the mean of x over its last dimension.
Value meanOf(Value value) {
  auto divide = value ? withoutReshapes(value).getDefiningOp<arith::DivFOp>() : nullptr;
  auto sum = divide ? withoutReshapes(divide.getLhs()).getDefiningOp<ReduceOp>() : nullptr;
  if (!sum || sum.getKind() != Reduction::Sum ||
      sum.getDims() != ArrayRef<int64_t>(rankOf(sum.getInput()) - 1) ||
      splatOf(divide.getRhs()) != static_cast<double>(sum.getReducedCount()))
    return {};
  return sum.getInput();
}

template <typename Op>
Value operandOf(Value value) {
  auto op = value ? withoutReshapes(value).getDefiningOp<Op>() : nullptr;
  return op ? op.getOperand() : Value();
}

/// Replaces `op`, which divides each row of x by the square root of `radicand`.
LogicalResult raiseNorm(Operation *op, Value x, Value radicand, PatternRewriter &rewriter) {
  auto shifted = radicand ? withConstant<arith::AddFOp>(withoutReshapes(radicand)) : std::nullopt;
  Value squares = shifted ? meanOf(shifted->first) : Value();
  auto square = squares ? squares.getDefiningOp<arith::MulFOp>() : nullptr;
  // The op's epsilon is a float.
  if (!square || square.getLhs() != x || square.getRhs() != x || elementTypeOf(x).isF64())
    return failure();
  auto subtract = x.getDefiningOp<arith::SubFOp>();
  bool centered = subtract && meanOf(perRow(subtract.getRhs())) == subtract.getLhs();
  auto type = cast<ShapedType>(x.getType());
  auto norm = NormalizeOp::create(
      rewriter, op->getLoc(), type, type.clone(type.getShape().drop_back()),
      centered ? subtract.getLhs() : x, APFloat(static_cast<float>(shifted->second)), centered);
  rewriter.replaceOp(op, norm.getResult());
  return success();
}

LogicalResult raiseDividedNorm(arith::DivFOp op, PatternRewriter &rewriter) {
  return raiseNorm(op, op.getLhs(), operandOf<math::SqrtOp>(perRow(op.getRhs())), rewriter);
}

LogicalResult raiseScaledNorm(arith::MulFOp op, PatternRewriter &rewriter) {
  for (unsigned side : {0, 1}) {
    Value scale = perRow(op.getOperand(side));
    Value radicand = operandOf<math::RsqrtOp>(scale);
    auto reciprocal = scale ? scale.getDefiningOp<arith::DivFOp>() : nullptr;
    if (reciprocal && splatOf(reciprocal.getLhs()) == 1.0)
      radicand = operandOf<math::SqrtOp>(reciprocal.getRhs());
    if (succeeded(raiseNorm(op, op.getOperand(1 - side), radicand, rewriter)))
      return success();
  }
  return failure();
}

/// One entry of each row of a log-softmax is minus that row's cross-entropy.
LogicalResult raiseCrossEntropy(GatherOp op, PatternRewriter &rewriter) {
  auto logSoftmax = op.getInput().getDefiningOp<LogSoftmaxOp>();
  if (!logSoftmax || op.getIndices().size() != 1)
    return failure();
  auto classDim = static_cast<int64_t>(logSoftmax.getDim());
  Dims rowDims = pick(op.getDims(), otherDims(classDim, rankOf(logSoftmax)));
  Shape rows = pick(shapeOf(logSoftmax), otherDims(classDim, rankOf(logSoftmax)));
  if (op.getDims()[classDim] != -1 || !llvm::is_sorted(rowDims) || product(rows) != countOf(op))
    return failure();
  Builder b(op.getLoc(), rewriter);
  Value logits = b.moveDim(logSoftmax.getInput(), classDim, rankOf(logSoftmax) - 1);
  Type type = op.getType().clone(rows);
  auto loss = CrossEntropyOp::create(b, type, type, logits, b.reshape(op.getIndices()[0], rows),
                                     /*ignored=*/INT32_MIN);
  rewriter.replaceOp(op, b.reshape(b.negate(loss.getResult()), shapeOf(op)));
  return success();
}

struct RaiseComposites : impl::RaiseCompositesBase<RaiseComposites> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add(raiseDividedNorm);
    patterns.add(raiseScaledNorm);
    patterns.add(raiseCrossEntropy);
    if (failed(rewriteToFixedPoint(getOperation(), std::move(patterns))))
      signalPassFailure();
  }
};

} // namespace
} // namespace acc
