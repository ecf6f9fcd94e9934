#include "../Rewriting.h"
#include "acc/IR/Attention.h"
#include "acc/Support/Arithmetic.h"

namespace acc {

#define GEN_PASS_DEF_TILEATTENTION
#include "acc/Passes/Passes.h.inc"

namespace {

/// Given the output and its statistics, each tile of scores adds to the gradients by itself.
class Tiler {
public:
  Tiler(AttentionGradientOp op, int64_t side)
      : op(op), b(op), side(side), queries(shapeOf(op.getQ())[Length]),
        keys(shapeOf(op.getK())[Length]) {}

  void run() {
    SmallVector<Value> totals;
    for (Value result : op->getResults())
      totals.push_back(b.full(shapeOf(result), b.getF32Type(), 0));
    Dims diagonal, others;
    for (int64_t query = 0; query < queries; query += side)
      for (int64_t key = 0; key < (op.getCausal() ? query + 1 : keys); key += side)
        (op.getCausal() && key == query ? diagonal : others).append({query, key});
    totals = addTiles(addTiles(totals, diagonal, /*causal=*/true), others, /*causal=*/false);
    for (auto [result, total] : llvm::zip(op->getResults(), totals))
      result.replaceAllUsesWith(b.convert(total, elementTypeOf(result)));
    op.erase();
  }

private:
  /// `corners` lists the first query and the first key of each tile.
  SmallVector<Value> addTiles(SmallVector<Value> totals, ArrayRef<int64_t> corners, bool causal) {
    int64_t count = std::ssize(corners) / 2;
    if (count == 0)
      return totals;
    Value table = b.reshape(b.constant(b.getI64TensorAttr(corners)), {count, 2});
    totals.insert(totals.begin(), b.integer(0));
    auto loop = LoopOp::create(b, ValueRange(totals).getTypes(), count, totals);
    Block *body = b.createBlock(&loop.getRegion(), {}, loop.getResultTypes(),
                                SmallVector<Location>(totals.size(), b.getLoc()));
    Expr turn = b(body->getArgument(0));
    auto corner = [&](int64_t column) {
      return b.take(b.reshape(b.sliceDim(table, 1, column, 1), count), turn, 0);
    };
    Value ofQueries = b.iota(side, 0) + corner(0);
    Value ofKeys = b.iota(side, 0) + corner(1);

    // Beyond the end, a query adds nothing, and a key is not seen.
    auto query = [&](Value x, int64_t dim = Length) { return tileOf(x, ofQueries, dim); };
    SmallVector<Value> limits;
    if (!op.getLimits().empty() || (!op.getCausal() && keys % side != 0)) {
      Limits whole = Limits::of(b, op.getLimits(), op.getQ(), op.getK());
      limits = {query(whole.first), query(whole.last), tileOf(whole.ranks, ofKeys, Length)};
    }
    Value q = query(op.getQ());
    Value k = tileOf(op.getK(), ofKeys, Length);
    auto part = AttentionGradientOp::create(
        b, q.getType(), k.getType(), k.getType(), q, k, tileOf(op.getV(), ofKeys, Length), Value(),
        Value(), limits, op.getScale(), causal, op.getDropout(), query(op.getOutput()),
        query(op.getStatistics(), 2), query(op.getOutputGradient()));

    SmallVector<Value> yielded{turn + 1.0};
    for (auto [total, gradient, places] :
         llvm::zip(body->getArguments().drop_front(), part->getResults(),
                   std::array{ofQueries, ofKeys, ofKeys})) {
      Value updates =
          withinEnd(b.convert(gradient, b.getF32Type()), places, Length, shapeOf(total)[Length]);
      yielded.push_back(b.make<ScatterOp>(
          total, updates, Value(b.broadcast(places, shapeOf(updates), Length)), Dims{0, -1, 2, 3}));
    }
    YieldOp::create(b, yielded);
    b.setInsertionPointAfter(loop);
    return llvm::to_vector_of<Value>(loop.getResults().drop_front());
  }

  Expr tileOf(Value x, Value places, int64_t dim) {
    return withinEnd(b.take(x, places, dim), places, dim, shapeOf(x)[dim]);
  }

  Expr withinEnd(Expr tile, Value places, int64_t dim, int64_t size) {
    if (size % side == 0)
      return tile;
    return b.select(b.broadcast(b(places) < static_cast<double>(size), shapeOf(tile), dim), tile,
                    0.0);
  }

  AttentionGradientOp op;
  Builder b;
  int64_t side, queries, keys;
};

struct TileAttention : impl::TileAttentionBase<TileAttention> {
  using Base::Base;

  void runOnOperation() override {
    for (auto op : collectOutsideScans<AttentionGradientOp>(getOperation())) {
      ArrayRef<int64_t> q = shapeOf(op.getQ());
      ArrayRef<int64_t> k = shapeOf(op.getK());
      // The runtime divides a call as far as one key head, with 2 bytes for each score.
      int64_t scores = scoreBytes / 2 / (q[Heads] / k[Heads]);
      // A bias is as large as the scores, and dropout's mask depends on the call's sizes.
      if (q[Length] * k[Length] > scores && !op.getBias() && !op.getDropoutKeys())
        Tiler(op, std::bit_floor<uint64_t>(std::llround(std::sqrt(scores)))).run();
    }
  }
};

} // namespace
} // namespace acc
