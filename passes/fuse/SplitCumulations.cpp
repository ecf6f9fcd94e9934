#include "../Rewriting.h"

namespace acc {

#define GEN_PASS_DEF_SPLITCUMULATIONS
#include "acc/Passes/Passes.h.inc"

namespace {

/// A worker goes through this many in turn. Short sums also keep the rounding error small.
constexpr int64_t chunk = 64;

/// Along the middle of three dimensions.
Value cumulateInChunks(Builder &b, Reduction kind, Value x, bool reverse) {
  auto [outer, size, inner] = std::tuple(shapeOf(x)[0], shapeOf(x)[1], shapeOf(x)[2]);
  if (size <= 4 * chunk)
    return b.cumulate(kind, x, 1, reverse);
  int64_t chunks = ceilDiv(size, chunk);
  Value nothing = b.identity(kind, {}, elementTypeOf(x));
  x = b.reshape(b.resizeDim(x, 1, chunks * chunk, nothing), {outer, chunks, chunk, inner});
  Value within = b.cumulate(kind, x, 2, reverse);
  Value totals =
      b.reshape(b.sliceDim(within, 2, reverse ? 0 : chunk - 1, 1), {outer, chunks, inner});
  Value before = b.shift(cumulateInChunks(b, kind, totals, reverse), 1, reverse, nothing);
  Value whole = b.combine(kind, b.spread(before, within, 2), within);
  return b.resizeDim(b.reshape(whole, {outer, chunks * chunk, inner}), 1, size);
}

struct SplitCumulations : impl::SplitCumulationsBase<SplitCumulations> {
  void runOnOperation() override {
    for (CumulateOp op : collect<CumulateOp>(getOperation())) {
      Builder b(op);
      ArrayRef<int64_t> shape = shapeOf(op);
      Value x =
          b.reshape(op.getInput(), {product(shape.take_front(op.getDim())), shape[op.getDim()],
                                    product(shape.drop_front(op.getDim() + 1))});
      op.replaceAllUsesWith(
          Value(b.reshape(cumulateInChunks(b, op.getKind(), x, op.getReverse()), shape)));
      op.erase();
    }
  }
};

} // namespace
} // namespace acc
