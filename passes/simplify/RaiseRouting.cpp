#include "../Rewriting.h"

namespace acc {

#define GEN_PASS_DEF_RAISEROUTING
#include "acc/Passes/Passes.h.inc"

namespace {

/// A stack of matrices, looked up for each row.
struct Lookup {
  Value weights, experts;
  /// The result's dimensions that the weights' last two are.
  Dims matrixDims;
  /// Masks that lay on the result. They can only be of rows.
  SmallVector<MaskOp> masks;

  static std::optional<Lookup> match(Value value) {
    SmallVector<MaskOp> masks;
    for (; auto mask = value.getDefiningOp<MaskOp>(); value = mask.getInput())
      masks.push_back(mask);
    auto gather = beforeRounding(value).getDefiningOp<GatherOp>();
    if (!gather || gather.getIndices().size() != 1 || rankOf(gather.getInput()) != 3 ||
        gather.getDims()[0] != -1)
      return std::nullopt;
    Lookup lookup{gather.getInput(), gather.getIndices()[0], Dims(gather.getDims().drop_front()),
                  masks};
    auto isAlongMatrix = [&](MaskOp mask) {
      return llvm::is_contained(lookup.matrixDims, mask.getDim());
    };
    auto isUniform = [&](int64_t dim) { return isUniformAlong(lookup.experts, dim); };
    if (llvm::any_of(masks, isAlongMatrix) || !llvm::all_of(lookup.matrixDims, isUniform))
      return std::nullopt;
    return lookup;
  }
};

/// Where each of `letters` stands in `all`.
Dims placesIn(StringRef all, StringRef letters) {
  return llvm::map_to_vector<6>(
      letters, [&](char letter) { return static_cast<int64_t>(all.find(letter)); });
}

Value route(Builder &b, DotOp op, unsigned side) {
  std::optional<Lookup> lookup = Lookup::match(op.getOperand(side));
  if (!lookup)
    return {};
  Einsum formula = op.getEinsum();
  StringRef own = side == 0 ? formula.lhs : formula.rhs;
  StringRef other = side == 0 ? formula.rhs : formula.lhs;
  Value x = op.getOperand(1 - side);
  char k = own[lookup->matrixDims[0]];
  char n = own[lookup->matrixDims[1]];
  bool transposed = !other.contains(k);
  if (transposed)
    std::swap(k, n);
  if (other.contains(n) || !other.contains(k) || StringRef(formula.result).contains(k))
    return {};

  // Every other letter counts rows, also one that only a single operand has.
  std::string rows;
  Shape shape;
  for (auto [letters, value] : {std::pair(own, Value(op.getOperand(side))), {other, x}})
    for (auto [letter, size] : llvm::zip(letters, shapeOf(value)))
      if (letter != k && letter != n && !StringRef(rows).contains(letter)) {
        rows += letter;
        shape.push_back(size);
      }
  // Few lookups copy no more than the weights themselves.
  Shape single(shapeOf(lookup->experts));
  for (int64_t dim : lookup->matrixDims)
    single[dim] = 1;
  if (product(single) <= shapeOf(lookup->weights)[0])
    return {};

  Dims ownRows = otherDims(lookup->matrixDims, std::ssize(own));
  Expr experts =
      b.reshape(b.slice(lookup->experts, Shape(own.size(), 0), single), pick(single, ownRows));
  experts =
      b.minimum(b.maximum(experts, 0.0), static_cast<double>(shapeOf(lookup->weights)[0] - 1));
  experts = b.broadcast(experts, shape, dimRange(0, std::ssize(ownRows)));
  for (MaskOp mask : lookup->masks)
    experts =
        b.mask(experts, placesIn(rows, own.substr(mask.getDim(), 1))[0], mask.getExtent(), -1);

  shape.push_back(shapeOf(x)[other.find(k)]);
  Value y = b.routedDot(b.broadcast(x, shape, placesIn(rows + k, other)), lookup->weights, experts,
                        transposed);
  std::string kept;
  Dims summed;
  for (auto [dim, letter] : llvm::enumerate(rows + n))
    if (StringRef(formula.result).contains(letter))
      kept += letter;
    else
      summed.push_back(static_cast<int64_t>(dim));
  return b.transpose(b.sum(y, summed), placesIn(kept, formula.result));
}

LogicalResult raiseRouting(DotOp op, PatternRewriter &rewriter) {
  Builder b(op.getLoc(), rewriter);
  for (unsigned side : {0, 1})
    if (Value routed = route(b, op, side)) {
      rewriter.replaceOp(op, routed);
      return success();
    }
  return failure();
}

struct RaiseRouting : impl::RaiseRoutingBase<RaiseRouting> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add(raiseRouting);
    if (failed(rewriteToFixedPoint(getOperation(), std::move(patterns))))
      signalPassFailure();
  }
};

} // namespace
} // namespace acc
