// Attention is the one op that needs other devices' positions. If the heads go round, the devices
// trade their positions of all heads for all positions of some. Otherwise each keeps its queries,
// and gathers the keys and values.

#include "Sharding.h"
#include "acc/IR/Attention.h"

namespace acc {

namespace {

class SequenceSeeder {
public:
  SequenceSeeder(StringAttr axis, int64_t devices, bool takesLimits)
      : axis(axis), devices(devices), takesLimits(takesLimits) {}

  template <typename Op>
  void seed(Op op) {
    constexpr bool isGradient = std::is_same_v<Op, AttentionGradientOp>;
    int64_t heads = shapeOf(op.getQ())[Heads];
    int64_t keyHeads = shapeOf(op.getK())[Heads];
    // Where a query cannot leave its place, the heads are split however unevenly.
    bool needsPlaces = op.getDropoutKeys() || (op.getCausal() && (!takesLimits || op.getBias()));
    bool byHeads = heads % std::lcm(keyHeads, devices) == 0 || needsPlaces;
    int64_t repeats = byHeads ? std::gcd(heads, std::lcm(keyHeads, devices)) / keyHeads : 1;
    int64_t tile = ceilDiv(keyHeads * repeats, devices);

    Builder b(op);
    auto prepare = [&](OpOperand &use, bool isKey) {
      Value &known = prepared[{use.get(), isKey}];
      // Gathered keys are not kept for the backward pass.
      if (!known || (isKey && !byHeads) || known.getParentBlock() != op->getBlock()) {
        known = alongSequence(b, use.get());
        if (isKey && repeats > 1)
          known = repeated(b, known, repeats);
        if (byHeads)
          known = ShardOp::create(b, known,
                                  split(Heads, isKey ? tile : tile * heads / keyHeads / repeats),
                                  /*leads=*/true);
        else if (isKey && isGradient)
          known = BarrierOp::create(b, known);
      }
      use.set(known);
    };
    prepare(op.getQMutable(), false);
    prepare(op.getKMutable(), true);
    prepare(op.getVMutable(), true);
    if (!byHeads)
      divideQueries(b, op);

    b.setInsertionPointAfter(op);
    if constexpr (isGradient) {
      for (auto [gradient, isKey] : llvm::zip(op->getResults(), std::array{false, true, true}))
        restore(b, gradient, isKey ? repeats : 1);
      b.setInsertionPoint(op);
      prepare(op.getOutputGradientMutable(), false);
    } else {
      restore(b, op.getResult(), 1);
      // They tell which queries see no key. They are [batch, heads, queries].
      auto readers = usesBesidesGradient(op.getStatistics());
      Value restored = alongSequence(b, op.getStatistics(), 2);
      for (OpOperand *use : readers)
        use->set(restored);
    }
  }

  Value alongSequence(Builder &b, Value x, int64_t dim = Length) const {
    return ShardOp::create(b, x, split(dim, ceilDiv(shapeOf(x)[dim], devices)), /*leads=*/true);
  }

private:
  SplitAttr split(int64_t dim, int64_t tile) const {
    return SplitAttr::get(axis.getContext(), axis, dim, tile);
  }

  static Shape withRepeats(ArrayRef<int64_t> shape, int64_t repeats) {
    return {shape[Batch], shape[Length], shape[Heads], repeats, shape[Width]};
  }

  static Value repeated(Builder &b, Value x, int64_t repeats) {
    return b.reshape(b.broadcast(x, withRepeats(shapeOf(x), repeats), {0, 1, 2, 4}),
                     withSize(shapeOf(x), Heads, shapeOf(x)[Heads] * repeats));
  }

  /// The op's gradient keeps the results as they were made.
  static SmallVector<OpOperand *> usesBesidesGradient(Value result) {
    return llvm::filter_to_vector(llvm::make_pointer_range(result.getUses()), [](OpOperand *use) {
      auto gradient = dyn_cast<AttentionGradientOp>(use->getOwner());
      return !gradient ||
             (use != &gradient.getOutputMutable() && use != &gradient.getStatisticsMutable());
    });
  }

  void restore(Builder &b, Value result, int64_t repeats) const {
    SmallVector<OpOperand *> uses = usesBesidesGradient(result);
    auto type = cast<RankedTensorType>(result.getType());
    Shape shape(type.getShape());
    result.setType(type.clone(withSize(shape, Heads, shape[Heads] * repeats)));
    Value restored = alongSequence(b, result);
    if (repeats > 1) {
      restored = b.convert(b.reshape(restored, withRepeats(shape, repeats)), wideFloatOf(result));
      restored = b.convert(b.sum(restored, 3), type.getElementType());
    }
    for (OpOperand *use : uses)
      use->set(restored);
  }

  /// Limits say of each query what it sees, wherever that query goes.
  template <typename Op>
  void divideQueries(Builder &b, Op op) const {
    if (op.getCausal() && op.getLimits().empty()) {
      Limits limits = Limits::of(b, {}, op.getQ(), op.getK());
      limits.last = limits.ranks;
      op.getLimitsMutable().assign(limits.list());
    }
    op.setCausal(false);
    if (!op.getLimits().empty())
      op->setAttr(attr::striped, axis);
  }

  StringAttr axis;
  int64_t devices;
  bool takesLimits;
  DenseMap<std::pair<Value, int>, Value> prepared;
};

bool looksUpWeights(GatherOp op) {
  Value table = op.getInput();
  while (isa_and_nonnull<arith::ExtFOp, arith::TruncFOp, AllGatherOp>(table.getDefiningOp()))
    table = table.getDefiningOp()->getOperand(0);
  return isFloat(op) && rankOf(op) == 3 && rankOf(table) == 2 && table.getDefiningOp<ReadOp>() &&
         op.getDims() == ArrayRef<int64_t>{-1, 2};
}

} // namespace

bool seedSequence(func::FuncOp function, StringAttr axis, int64_t devices, bool takesLimits) {
  SequenceSeeder seeder(axis, devices, takesLimits);
  bool isFound = false;
  forEachAttention(function, [&](auto op) {
    if (op->template getParentOfType<ScanOp>() || shapeOf(op.getQ())[Length] == 1)
      return;
    seeder.seed(op);
    isFound = true;
  });
  if (isFound)
    return true;

  // Attention that is decomposed, or a model without it, follows the tokens' embeddings.
  for (GatherOp lookup : collectOutsideScans<GatherOp>(function)) {
    if (!looksUpWeights(lookup) || shapeOf(lookup)[Length] == 1)
      continue;
    Builder b(lookup.getLoc(), lookup->getNextNode());
    Value marked = seeder.alongSequence(b, lookup);
    lookup.getResult().replaceAllUsesExcept(marked, marked.getDefiningOp());
    isFound = true;
  }
  return isFound;
}

} // namespace acc
