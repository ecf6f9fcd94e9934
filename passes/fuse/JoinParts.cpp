#include "../Rewriting.h"

namespace acc {

#define GEN_PASS_DEF_JOINPARTS
#include "acc/Passes/Passes.h.inc"

namespace {

/// The one dimension along which the op adds zeros.
std::optional<int64_t> zeroPaddedDim(PadOp pad) {
  if (!pad || !pad->hasOneUse() || splatOf(pad.getFill()) != 0.0)
    return std::nullopt;
  Dims grown = llvm::filter_to_vector(dimRange(0, rankOf(pad)), [&](int64_t dim) {
    return shapeOf(pad)[dim] != shapeOf(pad.getInput())[dim];
  });
  return grown.size() == 1 ? std::optional(grown.front()) : std::nullopt;
}

/// The gradient of a split is a sum of paddings. Where they adjoin, it is a concatenation.
LogicalResult concatenatePaddings(arith::AddFOp op, PatternRewriter &rewriter) {
  auto first = op.getLhs().getDefiningOp<PadOp>();
  auto second = op.getRhs().getDefiningOp<PadOp>();
  std::optional<int64_t> dim = zeroPaddedDim(first);
  if (!dim || dim != zeroPaddedDim(second))
    return failure();
  if (first.getLow()[*dim] > second.getLow()[*dim])
    std::swap(first, second);
  if (first.getLow()[*dim] + shapeOf(first.getInput())[*dim] != second.getLow()[*dim])
    return failure();
  Builder b(op.getLoc(), rewriter);
  rewriter.replaceOp(op, b.pad(b.concat({first.getInput(), second.getInput()}, *dim),
                               first.getLow(), shapeOf(op)));
  return success();
}

LogicalResult flattenConcat(ConcatOp op, PatternRewriter &rewriter) {
  SmallVector<Value> parts;
  for (Value part : op.getInputs()) {
    auto inner = part.getDefiningOp<ConcatOp>();
    if (inner && inner->hasOneUse() && inner.getDim() == op.getDim())
      llvm::append_range(parts, inner.getInputs());
    else
      parts.push_back(part);
  }
  if (parts.size() == op.getNumOperands() || parts.size() > widestConcat)
    return failure();
  rewriter.modifyOpInPlace(op, [&] { op->setOperands(parts); });
  return success();
}

/// What `value` was widened from, reshapes aside.
Value beforeWidening(Value value) {
  auto reshape = value.getDefiningOp<ReshapeOp>();
  auto widening = (reshape ? reshape.getInput() : value).getDefiningOp<arith::ExtFOp>();
  return widening ? widening.getIn() : Value();
}

/// Joins narrow parts while they are narrow.
LogicalResult widenAfterConcat(ConcatOp op, PatternRewriter &rewriter) {
  auto parts = llvm::map_to_vector(op.getInputs(), beforeWidening);
  if (llvm::is_contained(parts, Value()) || !llvm::all_equal(llvm::map_range(parts, elementTypeOf)))
    return failure();
  Builder b(op.getLoc(), rewriter);
  for (auto [part, wide] : llvm::zip(parts, op.getInputs()))
    part = b.reshape(part, shapeOf(wide));
  rewriter.replaceOp(
      op, b.convert(b.concat(parts, static_cast<int64_t>(op.getDim())), elementTypeOf(op)));
  return success();
}

struct JoinParts : impl::JoinPartsBase<JoinParts> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add(concatenatePaddings);
    patterns.add(flattenConcat);
    patterns.add(widenAfterConcat);
    if (failed(rewriteToFixedPoint(getOperation(), std::move(patterns))))
      signalPassFailure();
  }
};

} // namespace
} // namespace acc
