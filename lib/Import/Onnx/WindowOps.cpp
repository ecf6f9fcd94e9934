// Ops that slide over the spatial dimensions of [batch, channels, space...].

#include "Node.h"

#include <cmath>

namespace acc::importer {

namespace {

constexpr int64_t firstSpatialDim = 2;

/// How a window moves along each spatial dimension.
struct Window {
  Shape sizes, strides, dilations, before, after;
  std::string autoPad;

  Window(Node &n, Value x, Shape kernel)
      : sizes(std::move(kernel)), autoPad(n.word("auto_pad", "NOTSET")) {
    size_t space = sizes.size();
    n.require(space > 0 && shapeOf(x).size() == space + firstSpatialDim, "its window ",
              formatShape(sizes), " does not fit an input of shape ", formatShape(shapeOf(x)));
    strides = n.list(-1, "strides").value_or(Shape(space, 1));
    dilations = n.list(-1, "dilations").value_or(Shape(space, 1));
    Shape pads = n.list(-1, "pads").value_or(Shape(2 * space, 0));
    auto isSane = [](int64_t value) { return value >= 1 && value < (1 << 20); };
    n.require(strides.size() == space && dilations.size() == space && pads.size() == 2 * space &&
                  llvm::all_of(llvm::concat<int64_t>(sizes, strides, dilations), isSane) &&
                  llvm::all_of(pads, [&](int64_t pad) { return pad == 0 || isSane(pad); }),
              "it needs a positive size, stride and dilation, and two pads, for each spatial axis");
    before.assign(pads.begin(), pads.begin() + space);
    after.assign(pads.begin() + space, pads.end());
  }

  int64_t span(size_t axis) const { return dilations[axis] * (sizes[axis] - 1) + 1; }
  bool padsToSameSize() const { return autoPad.starts_with("SAME"); }

  /// Shares a total padding between the two ends.
  void distribute(size_t axis, int64_t total) {
    before[axis] = autoPad == "SAME_UPPER" ? total / 2 : total - total / 2;
    after[axis] = total - before[axis];
  }

  /// The count of windows along an axis of the input, with the padding that `auto_pad` asks for.
  int64_t fit(Node &n, size_t axis, int64_t size) {
    if (padsToSameSize())
      distribute(axis,
                 std::max<int64_t>(
                     (ceilDiv(size, strides[axis]) - 1) * strides[axis] + span(axis) - size, 0));
    int64_t room = before[axis] + size + after[axis] - span(axis);
    bool roundsUp = n.integer("ceil_mode", 0) != 0 && autoPad == "NOTSET";
    int64_t reach = room + (roundsUp ? strides[axis] - 1 : 0);
    n.require(reach >= 0, "its window is larger than its padded input");
    int64_t count = reach / strides[axis] + 1;
    // Rounding up adds no window that starts beyond the input.
    return roundsUp && (count - 1) * strides[axis] >= before[axis] + size ? count - 1 : count;
  }
};

Expr padAxis(Builder &b, Value x, int64_t dim, int64_t before, int64_t after) {
  return b.pad(x, withSize(Shape(rankOf(x), 0), dim, before),
               withSize(shapeOf(x), dim, before + shapeOf(x)[dim] + after));
}

//===--- Convolution --------------------------------------------------------------------------===//

Value addChannelBias(Node &n, Expr y) {
  if (!n.has(2))
    return y;
  n.require(shapeOf(n.floats(2)) == shapeOf(y).slice(1, 1), "it needs a bias for each feature");
  return y + n.b.broadcast(n.floats(2), shapeOf(y), 1);
}

Window windowOfFilter(Node &n) {
  n.require(rankOf(n.floats(1)) > firstSpatialDim, "its filter has no spatial axis");
  return {n, n.floats(0), Shape(shapeOf(n.floats(1)).drop_front(firstSpatialDim))};
}

Value convolution(Node &n) {
  Expr x = n.floats(0);
  Expr filter = n.floats(1);
  Window window = windowOfFilter(n);
  Shape shape{shapeOf(x)[0], shapeOf(filter)[0]};
  Shape padding;
  for (size_t axis = 0; axis < window.sizes.size(); ++axis) {
    auto dim = static_cast<int64_t>(axis) + firstSpatialDim;
    shape.push_back(window.fit(n, axis, shapeOf(x)[dim]));
    // The libraries pad both ends alike.
    int64_t shared = padding.emplace_back(std::min(window.before[axis], window.after[axis]));
    x = padAxis(n.b, x, dim, window.before[axis] - shared, window.after[axis] - shared);
  }
  checkShape(shape, "its result");
  return addChannelBias(n,
                        n.b.make<ConvolutionOp>(RankedTensorType::get(shape, elementTypeOf(x)),
                                                ConvolutionPart::Output, x, filter, window.strides,
                                                window.dilations, padding, n.integer("group", 1)));
}

Value transposedConvolution(Node &n) {
  Expr x = n.floats(0);
  Expr filter = n.floats(1);
  Window window = windowOfFilter(n);
  size_t space = window.sizes.size();
  int64_t groups = n.integer("group", 1);
  Shape extra = n.list(-1, "output_padding").value_or(Shape(space, 0));
  std::optional<Shape> wanted = n.list(-1, "output_shape");
  n.require(extra.size() == space && (!wanted || wanted->size() >= space) && groups > 0 &&
                groups <= shapeOf(x)[1],
            "its output_padding, output_shape or group does not fit its input");
  checkShape(extra, "its output_padding");

  // Compute every position that a window reaches, and then cut or pad to size.
  Shape full{shapeOf(x)[0], shapeOf(filter)[1] * groups};
  for (size_t axis = 0; axis < space; ++axis)
    full.push_back((shapeOf(x)[axis + firstSpatialDim] - 1) * window.strides[axis] +
                   window.span(axis));
  checkShape(full, "its result");
  Expr y =
      n.b.make<ConvolutionOp>(RankedTensorType::get(full, elementTypeOf(x)), ConvolutionPart::Input,
                              filter, x, window.strides, window.dilations, Shape(space, 0), groups);
  for (size_t axis = 0; axis < space; ++axis) {
    auto dim = static_cast<int64_t>(axis) + firstSpatialDim;
    int64_t size = full[dim] + extra[axis] - window.before[axis] - window.after[axis];
    if (wanted || window.padsToSameSize()) {
      size = wanted ? ArrayRef(*wanted).take_back(space)[axis]
                    : shapeOf(x)[dim] * window.strides[axis];
      checkShape(size, "its result");
      window.distribute(axis, std::max<int64_t>(full[dim] + extra[axis] - size, 0));
    }
    n.require(size > 0 && window.before[axis] < full[dim], "its pads leave nothing");
    y = n.b.resizeDim(n.b.sliceDim(y, dim, window.before[axis], full[dim] - window.before[axis]),
                      dim, size);
  }
  return addChannelBias(n, y);
}

//===--- Pooling ------------------------------------------------------------------------------===//

class Pooling {
public:
  explicit Pooling(Node &n)
      : n(n), b(n.b), input(n.input(0)),
        window(n, input, n.list(-1, "kernel_shape").value_or(Shape())) {
    constexpr int64_t longestWindow = 4096;
    n.require(*llvm::max_element(window.sizes) <= longestWindow, "its window is longer than ",
              longestWindow);
    for (size_t axis = 0; axis < window.sizes.size(); ++axis)
      counts.push_back(window.fit(n, axis, shapeOf(input)[axis + firstSpatialDim]));
  }

  Value maximum() {
    Expr best = input;
    n.require(!elementTypeOf(best).isInteger(1), "it needs numbers");
    Expr where = positions();
    for (const Dims &axes : stages(/*separately=*/n.wants(1))) {
      auto type = resultType(best, axes);
      Type numbers =
          product(pick(window.sizes, axes)) <= 256 ? Type(b.getBF16Type()) : b.getF32Type();
      auto op = pool<MaxPoolOp>(best, axes, {type, type.clone(numbers)});
      best = b(op.getResult());
      if (n.wants(1))
        where = chosen(where, op, axes.front() + firstSpatialDim);
    }
    n.setOutput(1, where);
    return best;
  }

  Value average() {
    Expr total = n.floats(0);
    for (const Dims &axes : stages(/*separately=*/false))
      total = b(pool<SumPoolOp>(total, axes, resultType(total, axes)));
    for (int64_t axis : dimRange(0, std::ssize(counts)))
      total = total * b.broadcast(shares(axis), shapeOf(total), axis + firstSpatialDim);
    return total;
  }

private:
  /// The axes that are pooled together. A large window costs less one axis at a time; inner axes
  /// then go first, so that the first of equal maxima still wins, as in PyTorch.
  SmallVector<Dims> stages(bool separately) const {
    constexpr int64_t mostTapsAtOnce = 16;
    SmallVector<Dims> found;
    for (int64_t axis = std::ssize(counts) - 1; axis >= 0; --axis) {
      if (found.empty() || separately ||
          product(pick(window.sizes, found.back())) * window.sizes[axis] > mostTapsAtOnce)
        found.emplace_back();
      found.back().push_back(axis);
    }
    return found;
  }

  /// `others`, with the entries of `values` for the pooled axes.
  static Shape along(ArrayRef<int64_t> axes, ArrayRef<int64_t> values, Shape others) {
    for (int64_t axis : axes)
      others[axis + firstSpatialDim] = values[axis];
    return others;
  }

  RankedTensorType resultType(Value x, ArrayRef<int64_t> axes) const {
    return RankedTensorType::get(along(axes, counts, Shape(shapeOf(x))), elementTypeOf(x));
  }

  template <typename Op>
  Op pool(Value x, ArrayRef<int64_t> axes, ArrayRef<Type> types) {
    Shape ones(rankOf(x), 1);
    return Op::create(b, types, x, along(axes, window.sizes, ones),
                      along(axes, window.strides, ones), along(axes, window.dilations, ones),
                      along(axes, window.before, Shape(rankOf(x), 0)));
  }

  /// The elements of `x` at the places that a pooling along `dim` chose.
  Expr chosen(Value x, MaxPoolOp op, int64_t dim) {
    ArrayRef<int64_t> shape = shapeOf(op.getResult());
    Expr starts = b.iota(shape, dim) * b.integer(op.getStrides()[dim]);
    Expr taps = b.convert(op.getChoice(), b.getI64Type()) * b.integer(op.getDilations()[dim]);
    return b.gather(x, starts + taps - b.integer(op.getPadding()[dim]),
                    withSize(dimRange(0, rankOf(x)), dim, -1), shape);
  }

  /// One over the count of each window's positions that count.
  Expr shares(size_t axis) {
    bool countsPads = n.integer("count_include_pad", 0) != 0;
    int64_t first = countsPads ? 0 : window.before[axis];
    int64_t end = window.before[axis] + shapeOf(input)[axis + firstSpatialDim] +
                  (countsPads ? window.after[axis] : 0);
    auto values = llvm::map_to_vector(dimRange(0, counts[axis]), [&](int64_t index) {
      return 1.0 /
             static_cast<double>(llvm::count_if(llvm::seq(window.sizes[axis]), [&](int64_t tap) {
               int64_t position = index * window.strides[axis] + tap * window.dilations[axis];
               return position >= first && position < end;
             }));
    });
    return b.floats(counts[axis], elementTypeOf(input), values);
  }

  /// Each element's number, in the order that MaxPool's second output uses.
  Expr positions() {
    Dims order = dimRange(0, rankOf(input));
    if (n.integer("storage_order", 0) != 0)
      std::reverse(order.begin() + firstSpatialDim, order.end());
    return b.transpose(b.convert(b.linearIndex(pick(shapeOf(input), order)), b.getI64Type()),
                       order);
  }

  Node &n;
  Builder &b;
  Expr input;
  Window window;
  Shape counts;
};

Importer poolingAll(const char *reduction) {
  return [reduction](Node &n) {
    Expr x = n.floats(0);
    n.require(rankOf(x) > firstSpatialDim, "its input has no spatial axis");
    return n.call(reduction, {x},
                  {integersAttribute("axes", dimRange(firstSpatialDim, rankOf(x)))})[0];
  };
}

} // namespace

void addWindowOps(OpTable &table) {
  table.insert({
      {"Conv", convolution},
      {"ConvTranspose", transposedConvolution},
      {"MaxPool", [](Node &n) { return Pooling(n).maximum(); }},
      {"AveragePool", [](Node &n) { return Pooling(n).average(); }},
      {"GlobalAveragePool", poolingAll("ReduceMean")},
      {"GlobalMaxPool", poolingAll("ReduceMax")},
  });
}

} // namespace acc::importer
