#include "RowTiles.h"
#include "acc/Support/Arithmetic.h"

namespace acc {

/// For each of `count` places, the last of the runs that begins at it or before; -1 if none does.
static Expr runOf(Builder &b, int64_t count, Value beginnings) {
  Shape shape{count, countOf(beginnings)};
  Expr hasBegun = b.iota(shape, 0) >= b.broadcast(beginnings, shape, 1);
  return b.sum(b.convert(hasBegun, b.getI64Type()), 1) - 1.0;
}

Value multiplyByTiles(Builder &b, GroupedMatmulOp op) {
  int64_t rows = shapeOf(op.getLhs())[0];
  int64_t groups = countOf(op.getStarts());
  int64_t height = roundUp(ceilDiv(rows, groups), 8);
  Shape tiles{rows / height + groups, height};
  auto each = static_cast<double>(height);

  Expr starts = b.convert(op.getStarts(), b.getI64Type());
  Expr ends = b.shift(starts, 0, /*reverse=*/true, static_cast<double>(rows));
  Expr counts = (ends - starts + (each - 1)) / each;
  Expr firstTiles = b.cumulate(Reduction::Sum, counts, 0) - counts;
  // From a group's rows to their places in the tiles.
  Expr gaps = firstTiles * each - starts;
  Expr groupOfTile = runOf(b, tiles[0], firstTiles);
  auto ofTile = [&](Value x) { return b.broadcast(b.take(x, groupOfTile, 0), tiles, 0); };
  Expr sources = b.iota(tiles, 0) * each + b.iota(tiles, 1) - ofTile(gaps);
  auto tiled = [&](Value x) {
    Value taken = b.take(x, sources, 0);
    return b.select(b.broadcast(sources < ofTile(ends), shapeOf(taken), {0, 1}), taken, 0.0);
  };

  if (op.sumsRows()) {
    Value parts =
        b.dot({"tik", "tin", "tkn"}, tiled(op.getLhs()), tiled(op.getRhs()), wideFloatOf(op));
    Value sums =
        b.make<ScatterOp>(b.full(shapeOf(op), elementTypeOf(parts), 0), parts,
                          Value(b.broadcast(groupOfTile, shapeOf(parts), 0)), Dims{-1, 1, 2});
    return b.convert(sums, elementTypeOf(op));
  }
  Value products = b.dot({"tik", op.getTransposed() ? "tnk" : "tkn", "tin"}, tiled(op.getLhs()),
                         b.take(op.getRhs(), groupOfTile, 0), elementTypeOf(op));
  return b.take(b.reshape(products, {product(tiles), shapeOf(op)[1]}),
                b.iota(rows, 0) + b.take(gaps, runOf(b, rows, starts), 0), 0);
}

} // namespace acc
