#include "../Rewriting.h"

#include "acc/IR/Evaluate.h"

namespace acc {

#define GEN_PASS_DEF_SIMPLIFY
#include "acc/Passes/Passes.h.inc"

namespace {

/// The input of a reshape that merges or drops dimensions.
Value beforeMerge(Value value) {
  auto reshape = value.getDefiningOp<ReshapeOp>();
  return reshape && rankOf(reshape.getInput()) > rankOf(value) ? reshape.getInput() : Value();
}

/// Whether reshaping `value` to `shape` leaves no reshape behind.
bool reshapesAway(Value value, ArrayRef<int64_t> shape) {
  if (auto broadcast = value.getDefiningOp<BroadcastOp>())
    return llvm::all_of(broadcast.getDims(), [&](int64_t dim) {
      return dimAfterReshape(shapeOf(value), shape, dim).has_value();
    });
  Value source = beforeMerge(value);
  return splatOf(value) || (source && shapeOf(source) == shape);
}

/// Exporters flatten the batch into other dimensions around each matrix product. Moving those
/// reshapes towards the results makes them cancel.
struct SinkMergeThroughElementwise : OpTraitRewritePattern<OpTrait::Elementwise> {
  using OpTraitRewritePattern::OpTraitRewritePattern;

  LogicalResult matchAndRewrite(Operation *op, PatternRewriter &rewriter) const override {
    auto merged = llvm::find_if(op->getOperands(), beforeMerge);
    if (merged == op->operand_end())
      return failure();
    ArrayRef<int64_t> shape = shapeOf(beforeMerge(*merged));
    if (!llvm::all_of(op->getOperands(), [&](Value x) { return reshapesAway(x, shape); }))
      return failure();
    Builder b(op->getLoc(), rewriter);
    auto operands = llvm::map_to_vector(op->getOperands(),
                                        [&](Value x) -> Value { return b.reshape(x, shape); });
    Value result = op->getResult(0);
    Operation *moved = b.remake(op, operands, cast<ShapedType>(result.getType()).clone(shape));
    rewriter.replaceOp(op, b.reshape(moved->getResult(0), shapeOf(result)));
    return success();
  }
};

LogicalResult sinkMergeThroughLoss(CrossEntropyOp op, PatternRewriter &rewriter) {
  Value logits = beforeMerge(op.getLogits());
  if (!logits || shapeOf(logits).back() != shapeOf(op.getLogits()).back())
    return failure();
  Builder b(op.getLoc(), rewriter);
  ArrayRef<int64_t> rows = shapeOf(logits).drop_back();
  Type perRow = op.getResult().getType().clone(rows);
  Operation *moved = b.remake(op, {logits, b.reshape(op.getLabels(), rows)}, {perRow, perRow});
  rewriter.replaceOp(op, llvm::map_to_vector(moved->getResults(), [&](Value result) -> Value {
                       return b.reshape(result, shapeOf(op.getLabels()));
                     }));
  return success();
}

bool isOnlyMultiplied(Operation *op) {
  return llvm::all_of(op->getUsers(), [](Operation *user) {
    return isa<DotOp>(user) || (isa<MaskOp>(user) && isOnlyMultiplied(user));
  });
}

/// A product absorbs the transpose, which would else be a copy.
LogicalResult maskBeforeTranspose(MaskOp op, PatternRewriter &rewriter) {
  auto transpose = op.getInput().getDefiningOp<TransposeOp>();
  if (!transpose || !isOnlyMultiplied(op))
    return failure();
  Builder b(op.getLoc(), rewriter);
  Value masked = MaskOp::create(b, transpose.getInput(), transpose.getPermutation()[op.getDim()],
                                op.getExtent(), op.getFillAttr());
  rewriter.replaceOp(op, b.transpose(masked, transpose.getPermutation()));
  return success();
}

LogicalResult skipReshapeBeforeFullReduce(ReduceOp op, PatternRewriter &rewriter) {
  auto reshape = op.getInput().getDefiningOp<ReshapeOp>();
  if (!reshape || rankOf(op) != 0)
    return failure();
  Builder b(op.getLoc(), rewriter);
  Value input = reshape.getInput();
  rewriter.replaceOp(op, b.reduce(op.getKind(), input, dimRange(0, rankOf(input))));
  return success();
}

/// Masks and indices are often computed on broadcasts. Computes them once along each dimension in
/// which nothing varies, which makes them small enough to evaluate.
struct ShrinkUniformIntegers : RewritePattern {
  explicit ShrinkUniformIntegers(MLIRContext *context)
      : RewritePattern(MatchAnyOpTypeTag(), 1, context) {}

  LogicalResult matchAndRewrite(Operation *op, PatternRewriter &rewriter) const override {
    if (!(isElementwise(op) || isa<ConcatOp, PadOp, ReduceOp>(op)) || isFloat(op->getResult(0)))
      return failure();
    Value result = op->getResult(0);
    FactorRule rule = *factorsOf(op);
    auto varies = [&](int64_t factor) {
      for (auto [operand, dims] : llvm::zip(op->getOperands(), rule.operands))
        if (std::optional<int64_t> dim = dimOfFactor(dims, factor);
            dim && !isUniformAlong(operand, *dim))
          return true;
      return factor == FactorRule::none || rule.factors[factor].reduction;
    };
    auto shrink = [&](Value value, ArrayRef<int64_t> factors) {
      Shape shape(shapeOf(value));
      for (auto [size, factor] : llvm::zip(shape, factors))
        size = size > 1 && !varies(factor) ? 1 : size;
      return shape;
    };
    Shape shape = shrink(result, rule.results[0]);
    if (shapeOf(result) == ArrayRef(shape))
      return failure();

    Builder b(op->getLoc(), rewriter);
    SmallVector<Value> operands;
    for (auto [operand, factors] : llvm::zip(op->getOperands(), rule.operands))
      operands.push_back(b.slice(operand, Shape(rankOf(operand), 0), shrink(operand, factors)));
    Operation *small = b.remake(op, operands, cast<ShapedType>(result.getType()).clone(shape));
    rewriter.replaceOp(op, b.broadcastTo(small->getResult(0), shapeOf(result)));
    return success();
  }
};

/// Removes a comparison that holds everywhere or nowhere, such as a test for negative positions.
LogicalResult decideComparison(arith::CmpIOp op, PatternRewriter &rewriter) {
  Builder b(op.getLoc(), rewriter);
  std::optional<Interval> x = intervalOf(op.getLhs());
  std::optional<Interval> y = intervalOf(op.getRhs());
  using P = arith::CmpIPredicate;
  if (x && y && llvm::is_contained({P::slt, P::sle, P::sgt, P::sge}, op.getPredicate())) {
    auto holds = [&](int64_t lhs, int64_t rhs) {
      return arith::applyCmpPredicate(op.getPredicate(), APInt(64, lhs, true),
                                      APInt(64, rhs, true));
    };
    if (holds(x->least, y->most) != holds(x->most, y->least))
      return failure();
    rewriter.replaceOp(op, b.fullLike(op, holds(x->least, y->most) ? 1 : 0));
    return success();
  }
  // A mask that is the same everywhere shows it in the short tensors that it is made of.
  constexpr int64_t largestEvaluated = 1 << 16;
  DenseElementsAttr known = countOf(op) <= largestEvaluated ? Evaluator()(op) : nullptr;
  if (!known || !known.isSplat())
    return failure();
  rewriter.replaceOp(op, b.constant(known));
  return success();
}

bool hasTermOfOtherStage(Value sum) {
  SetVector<Value> terms(llvm::from_range, ArrayRef(sum));
  for (size_t next = 0; next < terms.size();) {
    Operation *op = terms[next++].getDefiningOp();
    if (isa_and_nonnull<ToStageOp>(op))
      return true;
    if (op && (isa<arith::AddFOp>(op) || op->hasTrait<Movement>()))
      terms.insert_range(op->getOperands());
  }
  return false;
}

/// x + 0 is x, and x + scatter(zeros) scatters into x, which spares two passes over a tied table.
/// Not into another stage's x, which crosses only once all micro-batches are summed.
LogicalResult absorbAddend(arith::AddFOp op, PatternRewriter &rewriter) {
  for (unsigned side : {0, 1}) {
    Value addend = op.getOperand(side);
    Value other = op.getOperand(1 - side);
    if (splatOf(addend) == 0.0) {
      rewriter.replaceOp(op, other);
      return success();
    }
    auto scatter = addend.getDefiningOp<ScatterOp>();
    if (scatter && scatter->hasOneUse() && splatOf(scatter.getInit()) == 0.0 &&
        scatter->getBlock() == op->getBlock() && !isa<BlockArgument>(other) &&
        !hasTermOfOtherStage(other)) {
      rewriter.replaceOpWithNewOp<ScatterOp>(op, other, scatter.getUpdates(), scatter.getIndices(),
                                             scatter.getDims());
      return success();
    }
  }
  return failure();
}

/// Nothing needs computing for a tensor without elements.
struct DropEmpty : RewritePattern {
  explicit DropEmpty(MLIRContext *context) : RewritePattern(MatchAnyOpTypeTag(), 3, context) {}

  LogicalResult matchAndRewrite(Operation *op, PatternRewriter &rewriter) const override {
    if (op->getNumResults() != 1 || countOf(op->getResult(0)) != 0 || !isPure(op) || !factorsOf(op))
      return failure();
    rewriter.replaceOp(op, Builder(op->getLoc(), rewriter).fullLike(op->getResult(0), 0));
    return success();
  }
};

struct Simplify : impl::SimplifyBase<Simplify> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add<DropEmpty, SinkMergeThroughElementwise, ShrinkUniformIntegers>(&getContext());
    patterns.add(sinkMergeThroughLoss);
    patterns.add(maskBeforeTranspose);
    patterns.add(skipReshapeBeforeFullReduce);
    patterns.add(decideComparison, /*benefit=*/2);
    patterns.add(absorbAddend);
    if (failed(rewriteToFixedPoint(getOperation(), std::move(patterns))))
      signalPassFailure();
  }
};

} // namespace
} // namespace acc
