#include "../Rewriting.h"

#include <bit>
#include <cmath>

namespace acc {

#define GEN_PASS_DEF_SPLITSCATTERS
#include "acc/Passes/Passes.h.inc"

namespace {

/// So few updates in turn take no longer than the further kernels would.
constexpr int64_t fewUpdates = 128;
/// Finding a chunk's equal indices takes the square of its length.
constexpr int64_t longestSearchedChunk = 256;

/// A scatter of [outer, count, inner] into [outer, rows, inner].
struct RowScatter {
  int64_t outer, count, rows, inner;
  /// Of the table, the dimensions that are indexed; of the updates, how many follow those.
  Dims indexed;
  int64_t trailing;

  static std::optional<RowScatter> match(ScatterOp op) {
    ArrayRef<int64_t> dims = op.getDims();
    int64_t leading = llvm::find(dims, -1) - dims.begin();
    Dims indexed = dimRange(leading, leading + std::ssize(op.getIndices()));
    int64_t trailing = rankOf(op) - leading - std::ssize(indexed);
    ArrayRef<int64_t> updates = shapeOf(op.getUpdates());
    Dims last = dimRange(std::ssize(updates) - trailing, std::ssize(updates));
    if (indexed.empty() || product(updates) == 0 ||
        dims.take_front(leading) != ArrayRef(dimRange(0, leading)) ||
        dims.take_back(trailing) != ArrayRef(last))
      return std::nullopt;
    for (Value index : op.getIndices())
      if (!llvm::all_of(last, [&](int64_t dim) { return isUniformAlong(index, dim); }))
        return std::nullopt;
    return RowScatter{product(updates.take_front(leading)),
                      product(updates.drop_front(leading).drop_back(trailing)),
                      product(pick(shapeOf(op), indexed)),
                      product(updates.take_back(trailing)),
                      indexed,
                      trailing};
  }
};

class Splitter {
public:
  Splitter(ScatterOp op, const RowScatter &form) : b(op), op(op), form(form) {
    // Both stages then add about as many updates in turn.
    chunk = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::sqrt(form.count))));
    if (form.rows > chunk)
      chunk = std::min(chunk, longestSearchedChunk);
    chunks = ceilDiv(form.count, chunk);
  }

  Value split() {
    Value rows = inChunks(targetRows(), 1);
    Value updates = inChunks(op.getUpdates(), form.inner);
    return form.rows <= chunk ? sumOfCopies(rows, updates) : scatterOfSums(rows, updates);
  }

private:
  /// The row of each update, clamped as the scatter would.
  Value targetRows() {
    Shape shape(shapeOf(op.getUpdates()));
    std::fill(shape.end() - form.trailing, shape.end(), 1);
    Expr row = b.full(shape, b.getI64Type(), 0);
    for (auto [index, dim] : llvm::zip(op.getIndices(), form.indexed)) {
      auto size = static_cast<double>(shapeOf(op)[dim]);
      Value own = b.convert(b.slice(index, Shape(shape.size(), 0), shape), b.getI64Type());
      row = row * size + b.minimum(b.maximum(own, 0.0), size - 1);
    }
    return row;
  }

  /// [groups, chunk, inner], with a group for each chunk of each outer index. Zeros fill the last.
  Value inChunks(Value x, int64_t inner) {
    x = b.resizeDim(b.reshape(x, {form.outer, form.count, inner}), 1, chunks * chunk);
    return b.reshape(x, {form.outer * chunks, chunk, inner});
  }

  /// Along dimension 1.
  Value scatter(Value table, Value rows, Value updates) {
    Value indices = b.broadcast(rows, shapeOf(updates), {0, 1, 2});
    return b.make<ScatterOp>(table, updates, ValueRange(indices), ArrayRef<int64_t>{0, -1, 2});
  }

  Value sumOfCopies(Value rows, Value updates) {
    Value zeros = b.full(withSize(shapeOf(updates), 1, form.rows), elementTypeOf(op), 0);
    Value copies =
        b.reshape(scatter(zeros, rows, updates), {form.outer, chunks, form.rows * form.inner});
    return b(op.getInit()) + b.reshape(b.sum(copies, 1), shapeOf(op));
  }

  Value scatterOfSums(Value rows, Value updates) {
    Shape pairs = withSize(shapeOf(rows), 2, chunk);
    Expr own = b.broadcast(rows, pairs, {0, 1, 2});
    Value isSame = equal(own, b.broadcast(rows, pairs, {0, 2, 1}));
    Value candidates = b.select(isSame, b.iota(pairs, 2), static_cast<double>(chunk));
    Expr first = b.reshape(b.reduce(Reduction::Min, candidates, 2), shapeOf(rows));
    Value sums = scatter(b.fullLike(updates, 0), first, updates);

    // The other updates are zeros now. They go to all rows in turn, so that they hold none up.
    Shape flat{form.outer, chunks * chunk, 1};
    Value isFirst = b.reshape(equal(first, b.iota(shapeOf(rows), 1)), flat);
    Value spread =
        b.remainder(b.convert(b.iota(flat, 1), b.getI64Type()), static_cast<double>(form.rows));
    return intoTable(b.select(isFirst, b.reshape(rows, flat), spread), sums);
  }

  /// The table keeps its shape, in which the scatter may work in place.
  Value intoTable(Value rows, Value sums) {
    ArrayRef<int64_t> table = shapeOf(op);
    Shape shape(table.take_front(form.indexed.front()));
    shape.push_back(chunks * chunk);
    int64_t counted = std::ssize(shape);
    Value row = b.reshape(rows, shape);
    llvm::append_range(shape, table.take_back(form.trailing));

    SmallVector<Value> indices;
    int64_t stride = form.rows;
    for (int64_t dim : form.indexed) {
      stride /= table[dim];
      Value index = b.divide(row, static_cast<double>(stride));
      if (dim != form.indexed.front())
        index = b.remainder(index, static_cast<double>(table[dim]));
      indices.push_back(b.broadcast(index, shape, dimRange(0, counted)));
    }
    Dims dims(op.getDims().drop_back(form.trailing));
    llvm::append_range(dims, dimRange(counted, std::ssize(shape)));
    return b.make<ScatterOp>(op.getInit(), b.reshape(sums, shape), indices, dims);
  }

  Builder b;
  ScatterOp op;
  const RowScatter &form;
  int64_t chunk, chunks;
};

struct SplitScatters : impl::SplitScattersBase<SplitScatters> {
  void runOnOperation() override {
    for (ScatterOp op : collect<ScatterOp>(getOperation())) {
      std::optional<RowScatter> form = RowScatter::match(op);
      if (!form || form->count <= fewUpdates)
        continue;
      op.replaceAllUsesWith(Splitter(op, *form).split());
      op.erase();
    }
  }
};

} // namespace
} // namespace acc
