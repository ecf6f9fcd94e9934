// Convolutions take and give their tensors with the channels last. Each op that follows then works
// on its operand as that lies, so transposes are left only where an op needs another order.

#include "../Rewriting.h"
#include "Arrangement.h"

namespace acc {

#define GEN_PASS_DEF_CHANNELSLAST
#include "acc/Passes/Passes.h.inc"

namespace {

using Part = ConvolutionPart;

bool keepsDims(Operation *op) { return isElementwise(op) || isa<SliceOp, PadOp, ConcatOp>(op); }

/// Whether the op can work on its operands in whichever order they lie.
bool follows(Operation *op) {
  return keepsDims(op) || isa<ReshapeOp, TransposeOp, ReduceOp, GatherOp, ScatterOp>(op);
}

/// Tensor cores read 16 bytes of channels at a time, except that cuDNN has kernels for a strided
/// first layer of 4.
int64_t paddedChannels(int64_t channels, bool isStrided) {
  return roundUp(channels, isStrided && channels <= 4 ? 4 : 8);
}

std::pair<int64_t, int64_t> batchAndChannels(ArrayRef<int64_t> shape) {
  return {shape[0], shape[1]};
}

class Arranger {
public:
  explicit Arranger(bool tensorCores) : tensorCores(tensorCores) {}

  void run(func::FuncOp function) {
    SmallVector<Operation *> ops = collect<Operation *>(function);
    for (Operation *op : ops)
      if (converts(op))
        for (Part part : {Part::Input, Part::Output})
          images.insert(batchAndChannels(cast<ConvolutionOp>(op).getSizes(part)));
    for (Operation *op : ops) {
      if (op->getNumResults() != 1 || countOf(op->getResult(0)) == 0)
        continue;
      Builder b(op);
      Value result = op->getResult(0);
      if (isFree(result) || (keepsDims(op) && llvm::all_of(op->getOperands(), [&](Value x) {
                               return orderless.contains(x);
                             }))) {
        orderless.insert(result);
      } else if (std::optional<Stored> found = arrange(b, op)) {
        Value restored = found->arrangement.restore(b, found->value, shapeOf(result));
        result.replaceAllUsesWith(restored);
        if (!found->arrangement.isRowMajor())
          stored.try_emplace(restored, *found);
        if (isFilterGradient(op))
          filterGradients.insert(restored);
      }
    }
    eraseDeadOps(function);
  }

private:
  struct Stored {
    Value value;
    Arrangement arrangement;
  };

  bool converts(Operation *op) const {
    auto convolution = dyn_cast<ConvolutionOp>(op);
    return convolution && !convolution.getChannelsLast() &&
           !(tensorCores && elementTypeOf(convolution.getLhs()).isF32());
  }

  /// Whether the op makes a filter's gradient, or works on nothing else, as that of its norm does.
  bool isFilterGradient(Operation *op) const {
    if (auto convolution = dyn_cast<ConvolutionOp>(op))
      return convolution.getComputed() == Part::Filter;
    return llvm::all_of(op->getOperands(), [&](Value x) { return filterGradients.contains(x); });
  }

  std::optional<Arrangement> arrangementOf(Value x) const {
    auto found = stored.find(x);
    if (found == stored.end() || orderless.contains(x))
      return std::nullopt;
    return found->second.arrangement.fittedTo(shapeOf(x));
  }

  /// The order of `x`'s dimensions in memory, if each is in one piece.
  std::optional<Dims> orderOf(Value x) const {
    std::optional<Arrangement> arrangement = arrangementOf(x);
    if (!arrangement || std::ssize(arrangement->order) != rankOf(x))
      return std::nullopt;
    return arrangement->order;
  }

  Value store(Builder &b, Value x, const Arrangement &wanted) {
    if (auto found = stored.find(x);
        found != stored.end() && found->second.arrangement.agreesWith(wanted))
      return b.reshape(found->second.value, wanted.storedShape());
    Operation *op = x.getDefiningOp();
    if (!orderless.contains(x) || isFree(x) || (!isElementwise(op) && wanted.pieces != shapeOf(x)))
      return wanted.store(b, x);
    Builder beside(op);
    Stored made =
        isElementwise(op) ? computeAs(beside, op, wanted) : moveAs(beside, op, wanted.order);
    stored[x] = made;
    return made.value;
  }

  Value store(Builder &b, Value x, ArrayRef<int64_t> order) {
    return store(b, x, Arrangement{Shape(shapeOf(x)), Dims(order)});
  }

  static Stored remake(Builder &b, Operation *op, ValueRange operands, Arrangement arrangement) {
    auto type = cast<ShapedType>(op->getResult(0).getType()).clone(arrangement.storedShape());
    return {b.remake(op, operands, type)->getResult(0), std::move(arrangement)};
  }

  std::optional<Stored> arrange(Builder &b, Operation *op) {
    if (converts(op))
      return convolve(b, cast<ConvolutionOp>(op));
    // The optimizer works in the parameter's order.
    auto isGradient = [&](Value x) { return filterGradients.contains(x); };
    if (!follows(op) || (llvm::any_of(op->getOperands(), isGradient) && !isFilterGradient(op)))
      return std::nullopt;
    Value first = op->getOperand(0);
    if (isa<ReshapeOp>(op))
      return stored.contains(first) ? std::optional(stored.at(first)) : std::nullopt;
    if (auto transpose = dyn_cast<TransposeOp>(op))
      return follow(transpose);
    if (auto reduce = dyn_cast<ReduceOp>(op))
      return follow(b, reduce);
    if (auto gather = dyn_cast<GatherOp>(op))
      return follow(b, gather);
    if (auto scatter = dyn_cast<ScatterOp>(op))
      return follow(b, scatter);
    for (Value operand : op->getOperands()) {
      if (std::optional<Arrangement> found = arrangementOf(operand); found && isElementwise(op))
        return computeAs(b, op, *found);
      if (std::optional<Dims> order = orderOf(operand))
        return moveAs(b, op, *order);
    }
    return std::nullopt;
  }

  Stored convolve(Builder &b, ConvolutionOp op) {
    Shape filter = op.getSizes(Part::Filter);
    bool pads = tensorCores && op.getGroups() == 1;
    int64_t features = paddedChannels(filter[0], /*isStrided=*/false);
    int64_t channels = paddedChannels(filter[1], op.getStrides().back() > 1);
    auto arrangementFor = [&](Part part) { return Arrangement::channelsLast(op.getSizes(part)); };
    auto paddedShape = [&](Part part) {
      Shape shape = arrangementFor(part).storedShape();
      if (pads)
        shape.back() = part == Part::Output ? features : channels;
      if (pads && part == Part::Filter)
        shape.front() = features;
      return shape;
    };

    Shape origin(filter.size(), 0);
    SmallVector<Value> operands;
    for (auto [part, x] :
         llvm::zip(std::array{Part::Input, Part::Filter, Part::Output}, op.getParts()))
      if (part != op.getComputed())
        operands.push_back(b.pad(store(b, x, arrangementFor(part)), origin, paddedShape(part)));
    auto made = cast<ConvolutionOp>(
        b.remake(op, operands, op.getType().clone(paddedShape(op.getComputed()))));
    made.setChannelsLast(true);
    Arrangement arrangement = arrangementFor(op.getComputed());
    return {b.slice(made, origin, arrangement.storedShape()), arrangement};
  }

  Stored computeAs(Builder &b, Operation *op, const Arrangement &arrangement) {
    return remake(
        b, op,
        llvm::map_to_vector(op->getOperands(), [&](Value x) { return store(b, x, arrangement); }),
        arrangement);
  }

  /// A slice, pad or concat, with its dimensions in another order.
  Stored moveAs(Builder &b, Operation *op, ArrayRef<int64_t> order) {
    auto operands = llvm::map_to_vector(
        op->getOperands(), [&](Value x) { return rankOf(x) == 0 ? x : store(b, x, order); });
    Stored made = remake(b, op, operands, {Shape(shapeOf(op->getResult(0))), Dims(order)});
    if (auto slice = made.value.getDefiningOp<SliceOp>()) {
      slice.setStarts(pick(slice.getStarts(), order));
      slice.setSteps(pick(slice.getSteps(), order));
    } else if (auto pad = made.value.getDefiningOp<PadOp>()) {
      pad.setLow(pick(pad.getLow(), order));
    } else if (auto concat = made.value.getDefiningOp<ConcatOp>()) {
      concat.setDim(inverse(order)[concat.getDim()]);
    }
    return made;
  }

  std::optional<Stored> follow(TransposeOp op) {
    Value input = op.getInput();
    if (std::optional<Arrangement> known = arrangementOf(input))
      return Stored{stored.at(input).value,
                    known->restrictedTo(known->piecesOf(shapeOf(input), op.getPermutation()))};
    // The channels of an image may lie last already, as they do after a linear layer.
    Arrangement shown{Shape(shapeOf(op)), inverse(op.getPermutation())};
    if (rankOf(op) > 2 && images.contains(batchAndChannels(shapeOf(op))) &&
        shown.agreesWith(Arrangement::channelsLast(shapeOf(op))))
      return Stored{input, shown};
    return std::nullopt;
  }

  std::optional<Stored> follow(Builder &b, ReduceOp op) {
    std::optional<Arrangement> known = arrangementOf(op.getInput());
    if (!known)
      return std::nullopt;
    Dims reduced = known->piecesOf(shapeOf(op.getInput()), op.getDims());
    return Stored{b.reduce(op.getKind(), store(b, op.getInput(), *known),
                           pick(inverse(known->order), reduced)),
                  known->restrictedTo(otherDims(reduced, std::ssize(known->order)))};
  }

  /// A gather's or scatter's `dims`, once its table and its values lie in other orders.
  static Dims reorderedDims(ArrayRef<int64_t> dims, ArrayRef<int64_t> tableOrder,
                            ArrayRef<int64_t> valuesOrder) {
    Dims places = inverse(valuesOrder);
    return llvm::map_to_vector(pick(dims, tableOrder),
                               [&](int64_t dim) { return dim == -1 ? dim : places[dim]; });
  }

  /// Whether a gather or scatter keeps images' channels apart, and indexes only their space.
  bool indexesSpace(Value arranged, ArrayRef<int64_t> dims) const {
    return dims.size() > 2 && dims[0] == 0 && dims[1] == 1 &&
           orderOf(arranged) == Arrangement::channelsLast(shapeOf(arranged)).order;
  }

  /// A gather or scatter of whole pixels. Its first operand is the table.
  template <typename Op>
  Stored indexPixels(Builder &b, Op op, Value values) {
    auto operands = llvm::map_to_vector(op->getOperands(), [&](Value x) {
      return store(b, x, Arrangement::channelsLast(shapeOf(x)));
    });
    Dims dims = reorderedDims(op.getDims(), Arrangement::channelsLast(op.getDims()).order,
                              Arrangement::channelsLast(shapeOf(values)).order);
    Stored made = remake(b, op, operands, Arrangement::channelsLast(shapeOf(op)));
    made.value.getDefiningOp<Op>().setDims(dims);
    return made;
  }

  std::optional<Stored> follow(Builder &b, GatherOp op) {
    if (!indexesSpace(op.getInput(), op.getDims()))
      return std::nullopt;
    return indexPixels(b, op, op.getResult());
  }

  std::optional<Stored> follow(Builder &b, ScatterOp op) {
    if (!indexesSpace(op.getUpdates(), op.getDims()))
      return std::nullopt;
    return indexPixels(b, op, op.getUpdates());
  }

  bool tensorCores;
  DenseMap<Value, Stored> stored;
  /// Values made of broadcasts and constants alone, which can be computed in any order.
  DenseSet<Value> orderless;
  DenseSet<Value> filterGradients;
  /// The batch and channels of each tensor that a convolution reads or makes.
  DenseSet<std::pair<int64_t, int64_t>> images;
};

struct ChannelsLast : impl::ChannelsLastBase<ChannelsLast> {
  using Base::Base;

  void runOnOperation() override { Arranger(tensorCores).run(mainFunction(getOperation())); }
};

} // namespace
} // namespace acc
