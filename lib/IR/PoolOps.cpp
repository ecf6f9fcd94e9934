// Pooling is defined by shifted slices, and its gradient by gathers, so each fuses into one kernel.

#include "Rules.h"

namespace acc {

namespace {

/// For each element along a dimension, one of the windows that hold it and its tap there. The tap
/// is -1 where fewer windows hold the element.
struct Reader {
  Shape windows, taps;
};

class Windows {
public:
  template <typename Op>
  explicit Windows(Op op)
      : op(op), input(op.getInput()), from(shapeOf(input)), to(shapeOf(op.getResult())),
        sizes(op.getWindow()), strides(op.getStrides()), dilations(op.getDilations()),
        padding(op.getPadding()) {}

  LogicalResult verify() const {
    if (!llvm::all_equal({from.size(), to.size(), sizes.size(), strides.size(), dilations.size(),
                          padding.size()}))
      return op->emitOpError() << "needs its input, result and attributes to agree in rank";
    auto isSmall = [](int64_t value) { return llvm::isUInt<20>(value); };
    auto isStep = [&](int64_t value) { return value > 0 && isSmall(value); };
    if (!llvm::all_of(llvm::concat<const int64_t>(sizes, strides, dilations), isStep) ||
        !llvm::all_of(padding, isSmall))
      return op->emitOpError() << "needs positive sizes, strides and dilations, and no negative "
                                  "padding";
    int64_t taps = 1;
    for (int64_t size : sizes)
      taps = std::min(taps * size, mostTaps + 1);
    if (taps > mostTaps)
      return op->emitOpError() << "needs a window of at most " << mostTaps << " elements";
    return success();
  }

  FactorRule factors() const { return FactorRule::aligned(op, slidingDims()); }

  /// What each tap reads, over all windows.
  SmallVector<Expr> taps(Builder &b, Reduction kind) const {
    Shape reach(from);
    Shape steps(strides);
    for (int64_t dim : slidingDims()) {
      int64_t last = (to[dim] - 1) * strides[dim] + (sizes[dim] - 1) * dilations[dim];
      reach[dim] = std::max(padding[dim] + from[dim], last + 1);
      steps[dim] = to[dim] > 1 ? strides[dim] : 1;
    }
    Value padded = b.pad(input, padding, reach, b.identity(kind, {}, elementTypeOf(input)));
    SmallVector<Expr> values;
    forEachIndex(sizes, [&](ArrayRef<int64_t> tap) {
      Shape starts(tap);
      for (auto [start, dilation] : llvm::zip(starts, dilations))
        start *= dilation;
      values.push_back(b.slice(padded, starts, to, steps));
    });
    return values;
  }

  /// Each element sums `g` over the windows that hold it, or with `choice`, that chose it.
  Value gradient(Builder &b, Value g, Value choice = {}) const {
    Dims dims = slidingDims();
    auto readers = llvm::map_to_vector(dims, [&](int64_t dim) { return readersAlong(dim); });
    Dims followed = dimRange(0, rankOf(g));
    for (int64_t dim : dims)
      followed[dim] = -1;
    auto along = [&](int64_t dim, ArrayRef<int64_t> table) {
      auto type = RankedTensorType::get(from[dim], b.getI32Type());
      return b.broadcast(b.constant(makeIntegers(type, table)), from, dim);
    };

    Expr total = b.fullLike(input, 0);
    auto counts = llvm::map_to_vector(readers, [](auto &all) { return std::ssize(all); });
    forEachIndex(counts, [&](ArrayRef<int64_t> which) {
      SmallVector<Value> windows;
      Expr tap = b.full(from, b.getI32Type(), 0);
      for (auto [dim, all, index] : llvm::zip(dims, readers, which)) {
        windows.push_back(along(dim, all[index].windows));
        // Where a reader is missing, the sum comes out negative, which is no tap's number.
        int64_t unit = product(sizes.drop_front(dim + 1));
        tap = tap + along(dim, llvm::map_to_vector(all[index].taps, [&](int64_t number) {
                            return number < 0 ? -mostTaps : number * unit;
                          }));
      }
      auto read = [&](Value x) { return b.gather(x, windows, followed, from); };
      Expr counted =
          choice ? equal(b.convert(read(choice), b.getF32Type()), b.convert(tap, b.getF32Type()))
                 : tap >= 0.0;
      total = total + b.select(counted, read(g), 0.0);
    });
    return total;
  }

private:
  static constexpr int64_t mostTaps = 4096;

  Dims slidingDims() const {
    return llvm::filter_to_vector(dimRange(0, rankOf(input)), [&](int64_t dim) {
      return sizes[dim] != 1 || strides[dim] != 1 || padding[dim] != 0 || from[dim] != to[dim];
    });
  }

  SmallVector<Reader> readersAlong(int64_t dim) const {
    SmallVector<Reader> readers;
    SmallVector<size_t> found(from[dim], 0);
    for (int64_t window : llvm::seq(to[dim])) {
      for (int64_t tap : llvm::seq(sizes[dim])) {
        int64_t element = window * strides[dim] + tap * dilations[dim] - padding[dim];
        if (element < 0 || element >= from[dim])
          continue;
        if (found[element] == readers.size())
          readers.push_back({Shape(from[dim], 0), Shape(from[dim], -1)});
        Reader &reader = readers[found[element]++];
        reader.windows[element] = window;
        reader.taps[element] = tap;
      }
    }
    return readers;
  }

  Operation *op;
  Value input;
  ArrayRef<int64_t> from, to, sizes, strides, dilations, padding;
};

} // namespace

//===--- SumPool ------------------------------------------------------------------------------===//

LogicalResult SumPoolOp::verify() { return Windows(*this).verify(); }

FactorRule SumPoolOp::factors() { return Windows(*this).factors(); }

SmallVector<Value> SumPoolOp::decompose(Builder &b) {
  SmallVector<Expr> taps = Windows(*this).taps(b, Reduction::Sum);
  Expr total = taps.front();
  for (Expr tap : llvm::drop_begin(taps))
    total = total + tap;
  return {total};
}

Value SumPoolOp::gradient(Builder &b, unsigned operand, Expr g) {
  return Windows(*this).gradient(b, g);
}

//===--- MaxPool ------------------------------------------------------------------------------===//

LogicalResult MaxPoolOp::verify() {
  if (failed(Windows(*this).verify()))
    return failure();
  if (!llvm::isUIntN(cast<FloatType>(elementTypeOf(getChoice())).getFPMantissaWidth(),
                     product(getWindow()) - 1))
    return emitOpError() << "needs a type of choice that can number every tap";
  return verifyShape(*this, getChoice(), shapeOf(getResult()), "a choice");
}

FactorRule MaxPoolOp::factors() { return Windows(*this).factors(); }

SmallVector<Value> MaxPoolOp::decompose(Builder &b) {
  SmallVector<Expr> taps = Windows(*this).taps(b, Reduction::Max);
  Expr best = taps.front();
  Expr choice = b.full(shapeOf(best), b.getF32Type(), 0);
  for (auto [number, tap] : llvm::drop_begin(llvm::enumerate(taps))) {
    Expr greater = tap > best;
    Expr wins = b.logicalOr(greater, notEqual(tap, tap));
    best = b.select(wins, tap, best);
    choice = b.select(wins, static_cast<double>(number), choice);
  }
  return {best, b.convert(choice, elementTypeOf(getChoice()))};
}

Value MaxPoolOp::gradient(Builder &b, unsigned operand, Expr g) {
  return Windows(*this).gradient(b, g, getChoice());
}

} // namespace acc
