// A variance as defined needs the mean first, and so a second pass over memory. Sums of the
// distances from one of the elements, and of their squares, give both in one pass. Unlike sums of
// the elements themselves, they lose no digits where the mean is large against the spread.

#include "../Rewriting.h"

namespace acc {

#define GEN_PASS_DEF_MERGEMOMENTS
#include "acc/Passes/Passes.h.inc"

namespace {

/// A tensor of which some rows count as zero: those of a short batch, or of an uneven shard.
struct Masked {
  Value value;
  SmallVector<BroadcastOp> masks;

  explicit Masked(Value x) : value(x) {
    while (auto select = value.getDefiningOp<arith::SelectOp>()) {
      auto mask = select.getCondition().getDefiningOp<BroadcastOp>();
      if (!mask || splatOf(select.getFalseValue()) != 0.0)
        break;
      masks.push_back(mask);
      value = select.getTrueValue();
    }
  }
};

/// sum(x) and sum((x - center)^2), over the same elements.
struct Moments {
  ReduceOp total, squares;
  Value center;
};

/// The sum of `x` that counts the same elements as `like`, and comes before it.
ReduceOp findTotal(Value x, ReduceOp like) {
  Masked wanted(like.getInput());
  for (BroadcastOp mask : llvm::reverse(wanted.masks)) {
    auto users = x.getUsers();
    auto found = llvm::find_if(users, [&](Operation *user) {
      auto select = dyn_cast<arith::SelectOp>(user);
      return select && select.getCondition() == mask.getResult() &&
             splatOf(select.getFalseValue()) == 0.0;
    });
    if (found == users.end())
      return {};
    x = found->getResult(0);
  }
  for (Operation *user : x.getUsers())
    if (auto total = dyn_cast<ReduceOp>(user);
        total && total.getKind() == Reduction::Sum && total.getDims() == like.getDims() &&
        total->getBlock() == like->getBlock() && total->isBeforeInBlock(like))
      return total;
  return {};
}

std::optional<Moments> findMoments(ReduceOp squares) {
  // A kernel over rows makes its second pass from the cache.
  if (squares.getKind() != Reduction::Sum || squares.reducesRows())
    return std::nullopt;
  Masked masked(squares.getInput());
  auto square = masked.value.getDefiningOp<arith::MulFOp>();
  auto distance = square && square.getLhs() == square.getRhs()
                      ? square.getLhs().getDefiningOp<arith::SubFOp>()
                      : nullptr;
  auto center = distance ? distance.getRhs().getDefiningOp<BroadcastOp>() : nullptr;
  if (!center || center.getDims() != ArrayRef(otherDims(squares.getDims(), rankOf(center))) ||
      llvm::any_of(masked.masks, [&](BroadcastOp mask) {
        return mask.getDims() != squares.getDims().take_front();
      }))
    return std::nullopt;
  ReduceOp total = findTotal(distance.getLhs(), squares);
  return total ? std::optional(Moments{total, squares, center.getInput()}) : std::nullopt;
}

/// One of each column's elements. It is from the first row, which is real if any is, and from the
/// middle of an image, where padding has least effect.
Value pivotOf(Builder &b, Value x, ReduceOp sum, function_ref<Value(Value)> place) {
  // A pivot that is only moved needs no kernel of its own.
  if (auto widened = x.getDefiningOp<arith::ExtFOp>())
    return b.convert(pivotOf(b, widened.getIn(), sum, place), elementTypeOf(x));
  Shape starts(rankOf(x), 0);
  Shape sizes(shapeOf(x));
  for (int64_t dim : sum.getDims()) {
    starts[dim] = dim == sum.getDims().front() ? 0 : sizes[dim] / 2;
    sizes[dim] = 1;
  }
  return place(b.reshape(b.slice(x, starts, sizes), shapeOf(sum)));
}

void merge(Moments moments) {
  ReduceOp total = moments.total;
  Builder b(total);
  Masked masked(total.getInput());
  Expr x = b(masked.value);
  ArrayRef<int64_t> dims = total.getDims();

  Expr distances = x - pivotOf(b, x, total, [&](Value one) { return b.spread(one, x, dims); });
  Expr isReal = b.full(shapeOf(x)[dims.front()], b.getI1Type(), 1);
  for (BroadcastOp mask : masked.masks) {
    distances = b.select(mask, distances, 0.0);
    isReal = b.logicalAnd(mask.getInput(), isReal);
  }
  Expr first = b.sum(distances, dims);
  Expr second = b.sum(distances * distances, dims);
  Expr count = b.sumAll(b.convert(isReal, elementTypeOf(x))) *
               static_cast<double>(product(pick(shapeOf(x), dims.drop_front())));
  Expr pivot = b.select(count > 0.0, pivotOf(b, x, total, [](Value one) { return one; }), 0.0);
  total.replaceAllUsesWith(Value(first + pivot * count));

  b.setInsertionPoint(moments.squares);
  Expr shift = first / b.maximum(count, 1.0);
  Expr aroundMean = b.maximum(second - first * shift, 0.0);
  Expr offset = pivot - moments.center + shift;
  moments.squares.replaceAllUsesWith(Value(aroundMean + offset * offset * count));
  total.erase();
}

struct MergeMoments : impl::MergeMomentsBase<MergeMoments> {
  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    for (ReduceOp op : collect<ReduceOp>(function))
      if (std::optional<Moments> moments = findMoments(op))
        merge(*moments);
    eraseDeadOps(function);
  }
};

} // namespace
} // namespace acc
