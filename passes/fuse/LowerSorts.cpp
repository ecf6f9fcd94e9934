#include "../Rewriting.h"

#include "acc/IR/Evaluate.h"

namespace acc {

#define GEN_PASS_DEF_LOWERSORTS
#include "acc/Passes/Passes.h.inc"

namespace {

constexpr double wordSize = 0x1p32;

/// Integers of the same width and order. The two zeros are equal, and so are all NaNs.
Expr orderedBits(Expr x) {
  Builder &b = x.builder();
  if (!isFloat(x))
    return x;
  Type integer = b.getIntegerType(elementTypeOf(x).getIntOrFloatBitWidth());
  Expr bits = b.make<arith::BitcastOp>(RankedTensorType::get(shapeOf(x), integer), x);
  Expr largest = b.identity(Reduction::Min, {}, integer);
  bits = b.select(bits < 0.0, b.logicalXor(bits, largest), bits);
  return b.select(notEqual(x, x), largest, b.select(equal(x, 0.0), 0.0, bits));
}

/// Works on matrices, by rows. A key is a 32-bit word above its position, so no two are equal.
class Sorter {
public:
  Sorter(Builder &b, bool descending) : b(b), descending(descending) {}

  /// The positions of the first `count`, of elements that fit a word.
  Expr order(Expr x, int64_t count) { return positionsIn(merge(candidates(x, count), count)); }

  /// The same for 64 bits: by the low words, and then by the high ones, which keeps that order.
  Expr orderWide(Expr x, int64_t count) {
    x = orderedBits(x);
    Expr first = order(b.logicalXor(b.convert(x, b.getI32Type()), -wordSize / 2), shapeOf(x)[1]);
    Expr high = b.make<arith::ShRSIOp>(x, b.fullLike(x, 32));
    return b.takeAlong(first, order(b.takeAlong(high, first, 1), count), 1);
  }

private:
  Expr keysOf(Expr x, Value positions) {
    Expr words = descending ? b.logicalNot(orderedBits(x)) : orderedBits(x);
    return b.convert(words, b.getI64Type()) * wordSize + positions;
  }
  Expr positionsIn(Value keys) { return b.logicalAnd(keys, b.fullLike(keys, wordSize - 1)); }

  /// The `count` smallest keys lie in the `count` chunks with the smallest minima. That leaves few
  /// to merge, after one quick pass.
  Expr candidates(Expr x, int64_t count) {
    auto [rows, size] = std::pair(shapeOf(x)[0], shapeOf(x)[1]);
    Expr keys = keysOf(x, b.iota(shapeOf(x), 1));
    if (count == 1)
      return b.reshape(b.reduce(Reduction::Min, keys, 1), {rows, 1});
    int64_t chunk = int64_t{1} << (llvm::Log2_64(size / count) / 2);
    if (chunk < 8)
      return keys;
    int64_t chunks = ceilDiv(size, chunk);
    Expr last = b.identity(Reduction::Min, {}, b.getI64Type());
    keys = b.reshape(b.resizeDim(keys, 1, chunks * chunk, last), {rows, chunks, chunk});
    Expr best = positionsIn(merge(b.reduce(Reduction::Min, keys, 2), count));
    Shape shape{rows, count, chunk};
    Expr positions = b.broadcast(best - b.remainder(best, b.integer(chunk)), shape, {0, 1});
    positions = b.reshape(positions + b.iota(shape, 2), {rows, count * chunk});
    return b.select(positions < b.integer(size), keysOf(b.takeAlong(x, positions, 1), positions),
                    last);
  }

  Expr merge(Expr keys, int64_t count) {
    for (int64_t run = 1; shapeOf(keys)[1] > run; run = std::min(2 * run, count)) {
      Shape shape = withSize(shapeOf(keys), 1, MergeOp::sizeAfter(shapeOf(keys)[1], run, count));
      keys = b.make<MergeOp>(RankedTensorType::get(shape, b.getI64Type()), keys, run, count);
    }
    return keys;
  }

  Builder &b;
  bool descending;
};

Value lower(SortOp op) {
  Builder b(op);
  auto dim = static_cast<int64_t>(op.getDim());
  int64_t last = rankOf(op) - 1, count = shapeOf(op)[dim];
  if (countOf(op) == 0)
    return b.fullLike(op, 0);
  Expr x = b.moveDim(op.getInput(), dim, last);
  Shape shape = withSize(shapeOf(x), last, count);
  x = b.reshape(x, {countOf(op) / count, shapeOf(x).back()});
  std::optional<Interval> interval =
      isFloat(op.getInput()) ? std::nullopt : intervalOf(op.getInput());
  bool isNarrow = byteSize(elementTypeOf(x)) == 4 ||
                  (interval && llvm::isInt<32>(interval->least) && llvm::isInt<32>(interval->most));
  Sorter sorter(b, op.getDescending());
  return b.moveDim(b.reshape(isNarrow ? sorter.order(x, count) : sorter.orderWide(x, count), shape),
                   last, dim);
}

struct LowerSorts : impl::LowerSortsBase<LowerSorts> {
  void runOnOperation() override {
    for (SortOp op : collect<SortOp>(getOperation())) {
      op.replaceAllUsesWith(lower(op));
      op.erase();
    }
  }
};

} // namespace
} // namespace acc
