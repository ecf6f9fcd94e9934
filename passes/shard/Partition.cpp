#include "../Rows.h"
#include "Sharding.h"

#include "acc/IR/StateLayout.h"

namespace acc {

#define GEN_PASS_DEF_PARTITION
#include "acc/Passes/Passes.h.inc"

namespace {

/// A gathered weight is gathered again, rather than kept, once this many products have run.
/// That happens once: a weight of many uses, as in a recurrence, then stays until the last.
constexpr int64_t productsToKeepWeights = 1;

/// Changes each op's types to one device's, in place, and reshards its operands as it wants them.
class Partitioner {
public:
  Partitioner(func::FuncOp function, StringAttr axis, int64_t devices)
      : function(function), axis(axis), devices(devices),
        whole(WholeAttr::get(axis.getContext(), axis)),
        pendingSum(PendingAttr::get(axis.getContext(), axis, Reduction::Sum)),
        b(function.getLoc(), axis.getContext()) {}

  void run() {
    for (BlockArgument input : function.getArguments())
      if (SplitAttr split = inputSplit(input, axis))
        localize(input, split);
    SmallVector<Operation *> ops;
    function.getBody().walk<WalkOrder::PreOrder>([&](Operation *op) {
      ops.push_back(op);
      return isa<ScanOp>(op) ? WalkResult::skip() : WalkResult::advance();
    });
    SmallVector<Operation *> constraints;
    for (Operation *op : ops) {
      if (op->getNumResults() != 1 || !isFree(op->getResult(0)))
        rewrite(op);
      if (constrains(op, axis))
        constraints.push_back(op);
    }
    for (Operation *op : constraints) {
      op->replaceAllUsesWith(op->getOperands());
      op->erase();
    }
    refreshType(function);
    eraseDeadOps(function);
  }

private:
  struct Placed {
    Attribute layout;
    Shape globalShape;
  };
  struct Resharded {
    Value value;
    /// The count of products at its latest use.
    int64_t products = 0;
    bool isKept = false;
  };

  void localize(Value value, Attribute layout) {
    placed[value] = {layout, Shape(shapeOf(value))};
    value.setType(localType(value, shapeOf(value), layout));
  }

  static RankedTensorType localType(Value value, ArrayRef<int64_t> shape, Attribute layout) {
    auto split = dyn_cast<SplitAttr>(layout);
    return RankedTensorType::get(
        split ? withSize(shape, split.getDim(), split.getRuns() * split.getTile()) : Shape(shape),
        elementTypeOf(value));
  }

  Placed placementOf(Value value) {
    auto found = placed.find(value);
    return found != placed.end() ? found->second : Placed{whole, Shape(shapeOf(value))};
  }

  void rewrite(Operation *op) {
    SmallVector<Attribute> layouts(op->getNumOperands() + op->getNumResults(), whole);
    if (auto given = dyn_cast_or_null<ArrayAttr>(op->removeAttr(attr::layouts)))
      layouts.assign(given.begin(), given.end());
    ArrayRef<Attribute> resultLayouts = ArrayRef(layouts).drop_front(op->getNumOperands());
    auto pending = resultLayouts.empty() ? nullptr : dyn_cast<PendingAttr>(resultLayouts.back());
    if (isa<QuantizeOp>(op)) // Its padding must not decide the scale.
      pending = pendingSum;
    bool fromWeights = llvm::all_of(op->getOperands(), [&](Value x) { return isWeight(x); });

    b.setInsertionPoint(op);
    b.setLoc(op->getLoc());
    auto table = layouts.empty() ? nullptr : dyn_cast<SplitAttr>(layouts.front());
    bool splitsRows = table && indexedDim(op) == table.getDim();
    for (auto [operand, layout] : llvm::zip(op->getOpOperands(), layouts)) {
      Shape shape = placementOf(operand.get()).globalShape;
      Value local = inLayout(operand.get(), layout);
      // Indices need no mask: the values that they place have one.
      if (auto split = dyn_cast<SplitAttr>(layout); split && pending && !isa<LoopOp>(op) &&
                                                    !splitsRows &&
                                                    isFloat(local) == isFloat(op->getResult(0)))
        local = maskPadding(local, split, shape[split.getDim()], pending.getKind());
      if (auto split = dyn_cast<SplitAttr>(layout); split && isa<PadOp>(op))
        local = fillPadding(cast<PadOp>(op), local, split, shape[split.getDim()]);
      operand.set(local);
    }
    if (splitsRows)
      indexOwnRows(op, table);
    if (isRouted(op) && axis == expertAxis)
      numberOwnExperts(op, cast<SplitAttr>(layouts[isa<RoutedDotOp>(op) ? 1 : 3]));
    else if (!resultLayouts.empty() && isa<RoutedAttr>(resultLayouts.front()))
      for (Value operand : op->getOperands())
        if (Value isOwn = ownRows.lookup(operand))
          ownRows[op->getResult(0)] = isOwn;
    for (auto [result, layout] : llvm::zip(op->getResults(), resultLayouts)) {
      localize(result, layout);
      if (fromWeights)
        weights.insert(result);
    }
    if (auto loop = dyn_cast<LoopOp>(op))
      for (auto [carried, layout] : llvm::zip(loop.getBody()->getArguments(), resultLayouts))
        localize(carried, layout);
    if (auto scan = dyn_cast<ScanOp>(op))
      scan.fitBody();
    if (isProduct(op))
      ++products;
  }

  /// A gather reads zeros for the rows that other devices have, and a scatter adds zeros for them.
  void indexOwnRows(Operation *op, SplitAttr split) {
    OpOperand &indices = op->getOpOperands().back();
    auto tile = static_cast<double>(split.getTile());
    Expr global = b.convert(indices.get(), b.getI64Type());
    Expr isOwn = equal(global / tile, position());
    Expr local = b.remainder(global, tile);
    if (isa<GatherOp>(op)) {
      op->setOperand(0, b.resizeDim(op->getOperand(0), split.getDim(), split.getTile() + 1));
      local = b.select(isOwn, local, tile);
    } else {
      op->setOperand(1, b.select(isOwn, op->getOperand(1), 0.0));
    }
    indices.set(local);
  }

  /// The other devices' experts then have numbers that are no expert's.
  void numberOwnExperts(Operation *op, SplitAttr split) {
    Value route = routeOf(op);
    Expr own = b.convert(route, b.getI64Type()) - offset(split);
    op->setOperand(2, b.reshape(own, shapeOf(op->getOperand(2))));
    op->setAttr("share", b.getI64IntegerAttr(devices));
    ownRows[op->getResult(0)] =
        b.logicalAnd(own >= 0.0, own < static_cast<double>(split.getTile()));
  }

  /// With zeros for the other devices' rows, a routed value is a pending sum.
  Value zeroOtherRows(Value x) {
    Value isOwn = ownRows.lookup(x);
    Dims rows = dimRange(0, *rowRank(x, countOf(isOwn)));
    return b.select(b.broadcast(b.reshape(isOwn, pick(shapeOf(x), rows)), shapeOf(x), rows), x,
                    0.0);
  }

  /// A pad along the split dimension moves nothing. It only fills what was padding.
  Value fillPadding(PadOp pad, Value x, SplitAttr split, int64_t size) {
    if (shapeOf(pad)[split.getDim()] == size)
      return x;
    return b.select(isReal(x, split, size), x, inLayout(pad.getFill(), whole));
  }

  /// Whether a value depends on nothing but state and constants.
  bool isWeight(Value value) const { return weights.contains(value) || splatOf(value); }

  Value inLayout(Value value, Attribute layout) {
    if (isFree(value) && !isa<PendingAttr>(layout))
      return remakeFree(value, layout);
    Placed from = placementOf(value);
    if (from.layout == layout)
      return value;

    Resharded earlier = visibleResharding(value, layout);
    if (!earlier.value ||
        (!earlier.isKept && products - earlier.products > productsToKeepWeights)) {
      Value rounded = roundFromWide(value, layout);
      earlier = {rounded ? rounded : reshard(value, from, layout), products,
                 rounded || earlier.value || !isWeight(value)};
    }
    resharded[{value, layout}] = {earlier.value, products, earlier.isKept};
    return earlier.value;
  }

  Resharded visibleResharding(Value value, Attribute layout) {
    Resharded earlier = resharded.lookup({value, layout});
    return earlier.value &&
                   earlier.value.getParentRegion()->isAncestor(b.getInsertionBlock()->getParent())
               ? earlier
               : Resharded{};
  }

  /// A weight that was gathered in fp32, such as a tied embedding, need not travel in bf16 too.
  Value roundFromWide(Value value, Attribute layout) {
    auto rounding = value.getDefiningOp<arith::TruncFOp>();
    if (!rounding || layout != whole || !isWeight(value))
      return {};
    Value wide = visibleResharding(rounding.getIn(), whole).value;
    return wide ? Value(b.convert(wide, elementTypeOf(value))) : Value();
  }

  Value reshard(Value value, const Placed &from, Attribute layout) {
    auto split = dyn_cast<SplitAttr>(layout);
    if (isa<RoutedAttr>(from.layout))
      return layout == pendingSum ? zeroOtherRows(value)
                                  : reduce(zeroOtherRows(value), Reduction::Sum, split);
    if (auto pending = dyn_cast<PendingAttr>(from.layout); pending && !isa<PendingAttr>(layout))
      return reduce(value, pending.getKind(), split);
    if (layout == whole)
      return gather(value, cast<SplitAttr>(from.layout), from.globalShape);
    // A weight is gathered ahead of its use, and micro-batches have nothing to exchange.
    if (auto before = dyn_cast<SplitAttr>(from.layout);
        before && split && before.getDim() != split.getDim() &&
        before.getRuns() * split.getRuns() == 1 && !isWeight(value) &&
        !visibleResharding(value, whole).value &&
        axisSize(function->getParentOfType<ModuleOp>(), axis) > 0)
      return exchange(value, before, split, from.globalShape);
    Value all = inLayout(value, whole);
    if (split)
      return b.take(all, globalIndices(split, shapeOf(all)[split.getDim()]), split.getDim());
    // The first device contributes the value, and the others nothing.
    Value nothing =
        b.identity(cast<PendingAttr>(layout).getKind(), shapeOf(all), elementTypeOf(all));
    return splatOf(all) == splatOf(nothing) ? all : b.select(equal(position(), 0.0), all, nothing);
  }

  Value reduce(Value x, Reduction kind, SplitAttr split) {
    if (split && split.getRuns() > 1)
      return mergeRuns(reduce(separateRuns(x, split), kind, withinRuns(split)), split);
    Type element = elementTypeOf(x);
    if (isFloat(x) || element.isInteger(1))
      x = b.convert(x, isFloat(x) ? wideFloatOf(x) : b.getI32Type());
    if (!split)
      return b.convert(AllReduceOp::create(b, x.getType(), kind, x, axis), element);
    x = b.resizeDim(b.moveDim(x, split.getDim(), 0), 0, devices * split.getTile());
    Type part = cast<ShapedType>(x.getType()).clone(withSize(shapeOf(x), 0, split.getTile()));
    x = ReduceScatterOp::create(b, part, kind, x, axis);
    return b.convert(b.moveDim(x, 0, split.getDim()), element);
  }

  /// A dimension of several runs is two dimensions, of which the second is split.
  static Shape withRuns(ArrayRef<int64_t> shape, SplitAttr split) {
    Shape parted = withSize(shape, split.getDim(), shape[split.getDim()] / split.getRuns());
    parted.insert(parted.begin() + split.getDim(), split.getRuns());
    return parted;
  }

  SplitAttr withinRuns(SplitAttr split) const {
    return SplitAttr::get(axis.getContext(), axis, split.getDim() + 1, split.getTile());
  }

  Value separateRuns(Value x, SplitAttr split) { return b.reshape(x, withRuns(shapeOf(x), split)); }

  Value mergeRuns(Value x, SplitAttr split) {
    Shape shape(shapeOf(x));
    *shape.erase(shape.begin() + split.getDim()) *= split.getRuns();
    return b.reshape(x, shape);
  }

  Value gather(Value x, SplitAttr split, ArrayRef<int64_t> globalShape) {
    if (split.getRuns() > 1)
      return mergeRuns(
          gather(separateRuns(x, split), withinRuns(split), withRuns(globalShape, split)), split);
    x = b.moveDim(x, split.getDim(), 0);
    Shape joined = withSize(shapeOf(x), 0, devices * split.getTile());
    x = AllGatherOp::create(b, cast<ShapedType>(x.getType()).clone(joined), x, axis);
    return b.moveDim(b.resizeDim(x, 0, globalShape[split.getDim()]), 0, split.getDim());
  }

  /// From one split dimension to another. Each device gets only its new part of the others' parts.
  Value exchange(Value x, SplitAttr from, SplitAttr to, ArrayRef<int64_t> globalShape) {
    Shape shape = withSize(shapeOf(x), to.getDim(), to.getTile());
    Shape parts = shape;
    parts.insert(parts.begin() + to.getDim(), devices);
    x = b.reshape(b.resizeDim(x, to.getDim(), devices * to.getTile()), parts);
    x = b.moveDim(x, to.getDim(), 0);
    x = b.moveDim(AllToAllOp::create(b, x.getType(), x, axis), 0, from.getDim());
    x = b.reshape(x, withSize(shape, from.getDim(), devices * from.getTile()));
    return b.resizeDim(x, from.getDim(), globalShape[from.getDim()]);
  }

  Value remakeFree(Value value, Attribute layout) {
    auto split = dyn_cast<SplitAttr>(layout);
    RankedTensorType type = localType(value, shapeOf(value), layout);
    if (auto broadcast = value.getDefiningOp<BroadcastOp>()) {
      Value input =
          inLayout(broadcast.getInput(), split ? layoutBeforeBroadcast(broadcast, split) : whole);
      return b.broadcast(input, type.getShape(), broadcast.getDims());
    }
    if (!split)
      return value;
    if (SplatElementsAttr splat; matchPattern(value, m_Constant(&splat)))
      return b.constant(splat.resizeSplat(type));
    auto dim = static_cast<int64_t>(value.getDefiningOp<IotaOp>().getDim());
    if (dim == split.getDim() && split.getRuns() > 1)
      return b.broadcast(
          b.convert(globalIndices(split, shapeOf(value)[dim]), type.getElementType()),
          type.getShape(), dim);
    Expr local = b.make<IotaOp>(type, dim);
    return dim != split.getDim() ? local : local + b.convert(offset(split), type.getElementType());
  }

  /// A select, since multiplying by zero would let a NaN through.
  Value maskPadding(Value x, SplitAttr split, int64_t size, Reduction kind) {
    if (devices * split.getRuns() * split.getTile() == size)
      return x;
    return b.select(isReal(x, split, size), x, b.identity(kind, shapeOf(x), elementTypeOf(x)));
  }

  Expr isReal(Value x, SplitAttr split, int64_t size) {
    int64_t length = size / split.getRuns();
    return b.broadcast(placesInRuns(split) < static_cast<double>(length), shapeOf(x),
                       split.getDim());
  }

  Expr position() { return b.scalar(positionName(axis), b.getI64Type()); }
  Expr offset(SplitAttr split) { return position() * static_cast<double>(split.getTile()); }
  Expr placesInRuns(SplitAttr split) {
    Expr local = b.iota({split.getRuns(), split.getTile()}, 1);
    return b.reshape(local, countOf(local)) + offset(split);
  }

  Expr globalIndices(SplitAttr split, int64_t size) {
    int64_t length = size / split.getRuns();
    Expr run = b.iota({split.getRuns(), split.getTile()}, 0);
    return placesInRuns(split) + b.reshape(run, countOf(run)) * static_cast<double>(length);
  }

  func::FuncOp function;
  StringAttr axis;
  int64_t devices;
  Attribute whole;
  PendingAttr pendingSum;
  Builder b;
  DenseMap<Value, Placed> placed;
  DenseMap<std::pair<Value, Attribute>, Resharded> resharded;
  DenseSet<Value> weights;
  /// For each routed value, which of its rows are this device's.
  DenseMap<Value, Value> ownRows;
  int64_t products = 0;
};

struct Partition : impl::PartitionBase<Partition> {
  using Base::Base;

  void runOnOperation() override {
    int64_t devices = axisSize(getOperation(), axis);
    if (devices == 0) {
      getOperation().emitError() << "the mesh has no axis '" << axis << "'";
      return signalPassFailure();
    }
    partition(mainFunction(getOperation()), StringAttr::get(&getContext(), axis), devices);
  }
};

} // namespace

void partition(func::FuncOp function, StringAttr axis, int64_t devices) {
  Partitioner(function, axis, devices).run();
}

} // namespace acc
