#include "../Rewriting.h"

#include "acc/IR/Fusion.h"

#include <bit>

namespace acc {

#define GEN_PASS_DEF_SPLITREDUCTIONS
#include "acc/Passes/Passes.h.inc"

namespace {

/// The most elements of a long row, and the most rows of a column, that one stage sums at a time.
/// Short sums also keep the rounding error of a large tensor's total small.
constexpr int64_t rowChunk = 8192;
constexpr int64_t columnChunk = 32;

/// The first stage over columns shares a kernel with the work that makes its input. Its chunks must
/// be many enough to fill a GPU, and long enough that their totals add little traffic.
int64_t firstColumnChunk(int64_t rows, int64_t columns) {
  constexpr int64_t elementsAtOnce = 1 << 21;
  constexpr int64_t manyRows = 8192;
  if (rows * columns < elementsAtOnce / 8)
    return columnChunk;
  auto chunk = std::bit_ceil<uint64_t>(ceilDiv(rows * columns, elementsAtOnce));
  return std::clamp<int64_t>(static_cast<int64_t>(chunk), rows < manyRows ? 8 : 16, 128);
}

/// A divisor of `size` near `most`, a multiple of 16 for choice; `most` itself if there is none.
int64_t chunkOf(int64_t size, int64_t most) {
  for (int64_t step : {16, 1})
    for (int64_t chunk = most; chunk >= most / 8 && chunk > 1; chunk -= step)
      if (size % chunk == 0)
        return chunk;
  return most;
}

class Splitter {
public:
  Splitter(ReduceOp op, int64_t fewRows) : b(op), kind(op.getKind()), fewRows(fewRows) {}

  /// Reduces each run of adjacent dimensions by itself, the innermost first.
  Value reduce(Value x, ArrayRef<int64_t> dims) {
    if (dims.empty())
      return x;
    size_t run = 1;
    while (run < dims.size() && dims[dims.size() - run - 1] == dims[dims.size() - run] - 1)
      ++run;
    return reduce(reduceRun(x, dims.take_back(run), /*isFirst=*/true), dims.drop_back(run));
  }

private:
  Value reduceRun(Value x, ArrayRef<int64_t> dims, bool isFirst) {
    int64_t outer = product(shapeOf(x).take_front(dims.front()));
    int64_t size = product(pick(shapeOf(x), dims));
    int64_t inner = product(shapeOf(x).drop_front(dims.back() + 1));
    int64_t most = inner == 1 ? rowChunk : columnChunk;
    if (size <= 2 * most || (inner == 1 && outer > fewRows))
      return b.reduce(kind, x, dims);

    Shape kept = pick(shapeOf(x), otherDims(dims, rankOf(x)));
    if (inner > 1 && isFirst)
      most = std::min(firstColumnChunk(outer * size, inner), size / 2);
    int64_t chunk = chunkOf(size, most);
    int64_t chunks = ceilDiv(size, chunk);
    x = b.reshape(x, {outer, size, inner});
    x = b.resizeDim(x, 1, chunks * chunk, b.identity(kind, {}, elementTypeOf(x)));
    x = b.reduce(kind, b.reshape(x, {outer * chunks, chunk, inner}), 1);
    if (auto stage = x.getDefiningOp<ReduceOp>(); stage && inner > 1)
      stage->setAttr(partialAttrName, b.getUnitAttr());
    return b.reshape(reduceRun(b.reshape(x, {outer, chunks, inner}), 1, /*isFirst=*/false), kept);
  }

  Builder b;
  Reduction kind;
  int64_t fewRows;
};

struct SplitReductions : impl::SplitReductionsBase<SplitReductions> {
  using Base::Base;

  void runOnOperation() override {
    for (ReduceOp op : collect<ReduceOp>(getOperation())) {
      op.replaceAllUsesWith(Splitter(op, fewRows).reduce(op.getInput(), op.getDims()));
      op.erase();
    }
  }
};

} // namespace
} // namespace acc
