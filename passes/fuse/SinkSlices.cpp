#include "../Rewriting.h"

namespace acc {

#define GEN_PASS_DEF_SINKSLICES
#include "acc/Passes/Passes.h.inc"

namespace {

bool startsAtZero(ArrayRef<int64_t> starts) { return llvm::count(starts, 0) == std::ssize(starts); }

/// The tensor of which `value` is all but a few trailing entries, or null.
Value uncut(Value value) {
  auto slice = value.getDefiningOp<SliceOp>();
  bool cutsLittle = slice && startsAtZero(slice.getStarts()) &&
                    llvm::count(slice.getSteps(), 1) == rankOf(slice) &&
                    4 * countOf(slice.getInput()) <= 5 * countOf(slice) &&
                    !isFree(slice.getInput());
  return cutsLittle ? slice.getInput() : Value();
}

/// Whether the cut value is still one piece of memory, which kernels read as well as any.
bool cutsOnlyRows(Value value) {
  return StridedView::whole(uncut(value)).after(value.getDefiningOp())->isContiguous();
}

Value cut(Builder &b, Value wide, ArrayRef<int64_t> shape) {
  return b.slice(wide, Shape(shape.size(), 0), shape);
}

/// `wide`, with `fill` beyond the entries of `shape`.
Value masked(Builder &b, Value wide, ArrayRef<int64_t> shape, Value fill) {
  for (auto [dim, size] : llvm::enumerate(shape)) {
    if (size == shapeOf(wide)[dim])
      continue;
    // 32-bit positions compare at the width of the floats beside them.
    Expr position = b.make<IotaOp>(RankedTensorType::get(shapeOf(wide), b.getI32Type()), dim);
    wide = b.select(position < static_cast<double>(size), wide, fill);
  }
  return wide;
}

/// Whether `widened` can make the value in that shape without a pass over a tensor of its size.
bool widensFreely(Value value, ArrayRef<int64_t> shape, int depth = 0) {
  constexpr int deepest = 4;
  if (Value wide = uncut(value))
    return shapeOf(wide) == shape;
  Operation *op = value.getDefiningOp();
  return isFree(value) ||
         (op && isElementwise(op) && depth < deepest &&
          llvm::all_of(
              op->getOperands(), [&](Value x) { return widensFreely(x, shape, depth + 1); }));
}

/// The value in a larger shape, with anything in the new entries.
Value widened(Builder &b, Value value, ArrayRef<int64_t> shape) {
  if (shapeOf(value) == shape)
    return value;
  if (!widensFreely(value, shape))
    return b.pad(value, Shape(shape.size(), 0), shape);
  if (Value wide = uncut(value))
    return wide;
  ShapedType type = cast<ShapedType>(value.getType()).clone(shape);
  if (SplatElementsAttr splat; matchPattern(value, m_Constant(&splat)))
    return b.constant(splat.resizeSplat(type));
  Operation *op = value.getDefiningOp();
  auto broadcast = dyn_cast<BroadcastOp>(op);
  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
    return widened(b, operand, broadcast ? pick(shape, broadcast.getDims()) : Shape(shape));
  });
  return b.remake(op, operands, type)->getResult(0);
}

Value sinkThroughElementwise(Builder &b, Operation *op, const DenseSet<Operation *> &sunk) {
  Value result = op->getResult(0);
  auto operand = llvm::find_if(op->getOperands(), [&](Value x) {
    return uncut(x) && (sunk.contains(x.getDefiningOp()) || !cutsOnlyRows(x));
  });
  if (operand == op->operand_end() || !widensFreely(result, shapeOf(uncut(*operand))))
    return {};
  return widened(b, result, shapeOf(uncut(*operand)));
}

Value sinkThroughReduce(Builder &b, ReduceOp op) {
  Value wide = uncut(op.getInput());
  if (!wide || cutsOnlyRows(op.getInput()))
    return {};
  Shape counted(shapeOf(wide));
  for (int64_t dim : op.getDims())
    counted[dim] = shapeOf(op.getInput())[dim];
  Value identity = b.identity(op.getKind(), {}, elementTypeOf(wide));
  return b.reduce(op.getKind(), masked(b, wide, counted, identity), op.getDims());
}

/// A table can be longer along the dimensions that its indices choose in.
Value sinkThroughScatter(Builder &b, ScatterOp op) {
  Value wide = uncut(op.getInit());
  if (!wide)
    return {};
  for (auto [dim, size, wideSize] : llvm::zip(op.getDims(), shapeOf(op), shapeOf(wide)))
    if (dim != -1 && size != wideSize)
      return {};
  return ScatterOp::create(b, wide, op.getUpdates(), op.getIndices(), op.getDims());
}

/// The op's result at the size before the cut, or null. `sunk` holds the slices made so far.
Value sinkThrough(Builder &b, Operation *op, const DenseSet<Operation *> &sunk) {
  if (isElementwise(op))
    return sinkThroughElementwise(b, op, sunk);
  if (auto reduce = dyn_cast<ReduceOp>(op))
    return sinkThroughReduce(b, reduce);
  if (auto scatter = dyn_cast<ScatterOp>(op))
    return sinkThroughScatter(b, scatter);
  auto pad = dyn_cast<PadOp>(op);
  Value wide = isa<PadOp, SliceOp>(op) ? uncut(op->getOperand(0)) : Value();
  if (!wide || !pad)
    return wide && uncut(op->getResult(0)) ? wide : Value();
  // Padding in two steps comes back to the size before the cut only in the second.
  bool fits = startsAtZero(pad.getLow()) &&
              llvm::all_of_zip(shapeOf(pad), shapeOf(wide), std::less_equal());
  return fits ? masked(b, wide, shapeOf(pad.getInput()), pad.getFill()) : Value();
}

struct SinkSlices : impl::SinkSlicesBase<SinkSlices> {
  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    DenseSet<Operation *> sunk;
    for (Operation *op : collect<Operation *>(function)) {
      Builder b(op);
      if (Value wide = sinkThrough(b, op, sunk)) {
        Value result = cut(b, wide, shapeOf(op->getResult(0)));
        if (!isa<ScatterOp>(op))
          sunk.insert(result.getDefiningOp());
        op->getResult(0).replaceAllUsesWith(result);
      }
    }
    eraseDeadOps(function);
  }
};

} // namespace
} // namespace acc
