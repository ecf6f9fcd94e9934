#include "Node.h"

#include <cmath>

namespace acc::importer {

namespace {

Value constant(Node &n) {
  Builder &b = n.b;
  n.require(n.proto.attribute_size() == 1, "it needs exactly one attribute");
  const onnx::AttributeProto &value = n.proto.attribute(0);
  if (value.name() == "value") {
    n.resultType = value.t().data_type();
    return b.constant(n.scope.tensors.elements(value.t()));
  }
  if (value.name() == "value_int")
    return b.integer(value.i());
  if (value.name() == "value_float")
    return b.full({}, b.getF32Type(), value.f());
  if (value.name() == "value_ints")
    return b.constant(b.getI64TensorAttr(*n.list(-1, "value_ints")));
  n.require(value.name() == "value_floats", value.name(), " is not supported");
  return b.constant(
      DenseElementsAttr::get(RankedTensorType::get(value.floats_size(), b.getF32Type()),
                             ArrayRef(value.floats().data(), value.floats_size())));
}

/// Python's rule for one end of a slice.
int64_t clampedIndex(int64_t index, int64_t size, int64_t least, int64_t most) {
  return std::clamp(index < 0 ? index + size : index, least, std::max(least, most));
}

Value shape(Node &n) {
  Expr x = n.input(0);
  int64_t rank = rankOf(x);
  SmallVector<Value> sizes;
  for (int64_t dim = clampedIndex(n.integer("start", 0), rank, 0, rank);
       dim < clampedIndex(n.integer("end", rank), rank, 0, rank); ++dim)
    sizes.push_back(n.b.reshape(n.b.extent(x, dim), 1));
  return sizes.empty() ? n.b.full(0, n.b.getI64Type(), 0) : n.b.concat(sizes, 0);
}

Value size(Node &n) { return n.b.count(n.input(0), dimRange(0, rankOf(n.input(0)))); }

/// Broadcasts `x` against the shape in input `index`.
Value expandBy(Node &n, Expr x, int index) {
  Shape given = n.knownIntegers(index);
  checkShape(given, "its result");
  std::optional<Shape> shape = broadcastShape(shapeOf(x), given);
  n.require(shape.has_value(), "the shape ", formatShape(shapeOf(x)), " does not broadcast to ",
            formatShape(given));
  x = n.b.broadcastTo(x, *shape);
  auto count = static_cast<int64_t>(given.size());
  for (int64_t entry : dimRange(0, count))
    if (given[entry] > 1)
      x = n.sizedBy(x, rankOf(x) - count + entry, n.input(index), entry);
  return x;
}

Value constantOfShape(Node &n) {
  const onnx::AttributeProto *given = n.attribute("value");
  Expr value = given ? n.b.constant(n.scope.tensors.elements(given->t()))
                     : n.b.full({}, n.b.getF32Type(), 0);
  n.resultType = given ? given->t().data_type() : onnx::TensorProto::FLOAT;
  n.require(countOf(value) == 1, "its value must be one number");
  return expandBy(n, n.b.reshape(value, {}), 0);
}

Value range(Node &n) {
  Builder &b = n.b;
  double count = std::ceil((n.knownNumber(1) - n.knownNumber(0)) / n.knownNumber(2));
  n.require(count < 0x1p40, "it is endless");
  auto scalar = [&](int index) {
    return b.convert(b.reshape(n.input(index), {}), elementTypeOf(n.input(0)));
  };
  Expr start = scalar(0);
  Expr step = scalar(2);
  Expr index = b.iota(static_cast<int64_t>(std::max(count, 0.0)), 0);
  if (countOf(index) > 0)
    index = n.sizedBy(index, 0,
                      splatOf(scalar(1)) && splatOf(start)
                          ? b.integer(countOf(index))
                          : (scalar(1) - start + step - b.sign(step)) / step,
                      0);
  return b.convert(index, elementTypeOf(start)) * step + start;
}

Value reshape(Node &n) {
  Expr x = n.input(0);
  Shape given = n.knownIntegers(1);
  Shape shape = given;
  for (auto [dim, size] : llvm::enumerate(shape))
    if (size == 0 && n.integer("allowzero", 0) == 0 && dim < shapeOf(x).size())
      size = shapeOf(x)[dim];
  auto *inferred = llvm::find(shape, -1);
  if (inferred != shape.end())
    *inferred = 1;
  checkShape(shape, "its result");
  if (inferred != shape.end() && product(shape) > 0)
    *inferred = countOf(x) / product(shape);
  n.require(product(shape) == countOf(x), "cannot reshape ", formatShape(shapeOf(x)), " to ",
            formatShape(given));
  return n.b.reshape(x, shape);
}

Value flatten(Node &n) {
  Expr x = n.input(0);
  int64_t given = n.integer("axis", 1);
  int64_t axis = given == rankOf(x) ? given : n.axis(given, rankOf(x));
  return n.b.reshape(x,
                     {product(shapeOf(x).take_front(axis)), product(shapeOf(x).drop_front(axis))});
}

Value squeeze(Node &n) {
  Expr x = n.input(0);
  std::optional<Dims> given = n.list(1, "axes");
  Dims dims = given ? n.axes(*given, rankOf(x))
                    : llvm::filter_to_vector(dimRange(0, rankOf(x)),
                                             [&](int64_t dim) { return shapeOf(x)[dim] == 1; });
  n.require(product(pick(shapeOf(x), dims)) == 1, "cannot squeeze ", formatShape(dims), " of ",
            formatShape(shapeOf(x)));
  return n.b.reshape(x, pick(shapeOf(x), otherDims(dims, rankOf(x))));
}

Value unsqueeze(Node &n) {
  Expr x = n.input(0);
  Dims given = n.list(1, "axes").value_or(Dims());
  Shape shape(shapeOf(x));
  for (int64_t dim : n.axes(given, rankOf(x) + static_cast<int64_t>(given.size())))
    shape.insert(shape.begin() + dim, 1);
  return n.b.reshape(x, shape);
}

Value transpose(Node &n) {
  Expr x = n.input(0);
  Dims order = n.list(-1, "perm").value_or(llvm::to_vector(llvm::reverse(dimRange(0, rankOf(x)))));
  n.require(n.axes(order, rankOf(x)) == dimRange(0, rankOf(x)), "perm must name every axis");
  for (int64_t &dim : order)
    dim = n.axis(dim, rankOf(x));
  return n.b.transpose(x, order);
}

Value slice(Node &n) {
  Expr x = n.input(0);
  Dims starts = n.list(1, "starts").value_or(Dims());
  Dims ends = n.list(2, "ends").value_or(Dims());
  Dims axes = n.list(3, "axes").value_or(dimRange(0, static_cast<int64_t>(starts.size())));
  Dims steps = n.list(4, "steps").value_or(Dims(starts.size(), 1));
  n.require(llvm::all_equal({starts.size(), ends.size(), axes.size(), steps.size()}) &&
                !llvm::is_contained(steps, 0),
            "it needs a start, an end and a step other than 0 for each axis");
  for (auto [start, end, axis, step] : llvm::zip(starts, ends, axes, steps)) {
    int64_t dim = n.axis(axis, rankOf(x));
    int64_t size = shapeOf(x)[dim];
    if (size == 0)
      continue;
    step = std::clamp(step, -size, size);
    int64_t first = clampedIndex(start, size, 0, step > 0 ? size : size - 1);
    int64_t last =
        step > 0 ? clampedIndex(end, size, 0, size) : clampedIndex(end, size, -1, size - 1);
    int64_t count =
        ceilDiv(std::max<int64_t>(step > 0 ? last - first : first - last, 0), std::abs(step));
    x = n.b.sliceDim(x, dim, count > 0 ? first : 0, count, count > 1 ? step : 1);
  }
  return x;
}

Value concatenate(Node &n, SmallVector<Value> parts, int64_t axis) {
  // PyTorch lets an empty vector join tensors of any rank.
  if (llvm::any_of(parts, [](Value part) { return rankOf(part) > 1; }))
    llvm::erase_if(parts,
                   [](Value part) { return shapeOf(part) == ArrayRef<int64_t>(int64_t{0}); });
  n.require(!parts.empty(), "it has nothing to join");
  int64_t dim = n.axis(axis, rankOf(parts[0]));
  for (Value part : parts)
    n.require(rankOf(part) == rankOf(parts[0]) && elementTypeOf(part) == elementTypeOf(parts[0]) &&
                  withSize(shapeOf(part), dim, 0) == withSize(shapeOf(parts[0]), dim, 0),
              "cannot join ", formatShape(shapeOf(parts[0])), " and ", formatShape(shapeOf(part)),
              " along axis ", dim);
  return n.b.concat(parts, dim);
}

Shape chunksOf(Node &n, int64_t total, int64_t chunk) {
  constexpr int64_t mostChunks = 1 << 16;
  n.require(chunk > 0 && total / chunk <= mostChunks, "cannot split ", total, " into parts of ",
            chunk);
  Shape sizes(total / chunk, chunk);
  if (total % chunk != 0)
    sizes.push_back(total % chunk);
  return sizes;
}

SmallVector<Value> cut(Node &n, Value x, int64_t dim, ArrayRef<int64_t> sizes) {
  SmallVector<Value> parts;
  int64_t left = shapeOf(x)[dim];
  for (int64_t size : sizes) {
    n.require(size >= 0 && size <= left, "cannot split ", shapeOf(x)[dim], " into ",
              formatShape(sizes));
    parts.push_back(n.b.sliceDim(x, dim, shapeOf(x)[dim] - left, size));
    left -= size;
  }
  n.require(left == 0, "cannot split ", shapeOf(x)[dim], " into ", formatShape(sizes));
  return parts;
}

Value split(Node &n) {
  Expr x = n.input(0);
  int64_t dim = n.axis(n.integer("axis", 0), rankOf(x));
  int64_t total = shapeOf(x)[dim];
  std::optional<Shape> sizes = n.list(1, "split");
  if (!sizes)
    sizes = chunksOf(n, total, ceilDiv(total, std::max(n.proto.output_size(), 1)));
  for (auto [index, part] : llvm::enumerate(cut(n, x, dim, *sizes)))
    n.setOutput(static_cast<int>(index), part);
  return {};
}

Value splitToSequence(Node &n) {
  Expr x = n.input(0);
  int64_t dim = n.axis(n.integer("axis", 0), rankOf(x));
  Shape sizes = n.has(1) ? n.knownIntegers(1) : Shape{1};
  if (!n.has(1) || rankOf(n.input(1)) == 0)
    sizes = chunksOf(n, shapeOf(x)[dim], sizes.front());
  SmallVector<Value> parts = cut(n, x, dim, sizes);
  if (!n.has(1) && n.integer("keepdims", 1) == 0)
    for (Value &part : parts)
      part = n.b.reshape(part, pick(shapeOf(x), otherDims(dim, rankOf(x))));
  if (n.wants(0))
    n.scope.sequences[n.proto.output(0)] = parts;
  return {};
}

Value sequenceAt(Node &n) {
  ArrayRef<Value> parts = n.sequence(0);
  auto count = static_cast<double>(parts.size());
  double index = n.knownNumber(1);
  n.require(index >= -count && index < count, "position ", index, " is outside the sequence");
  return parts[static_cast<size_t>(index < 0 ? index + count : index)];
}

Value makeSequence(Node &n) {
  if (n.wants(0))
    n.scope.sequences[n.proto.output(0)] = n.allInputs();
  return {};
}

Value insertIntoSequence(Node &n) {
  SmallVector<Value> parts = n.sequence(0);
  auto count = static_cast<double>(parts.size());
  double index = n.has(2) ? n.knownNumber(2) : count;
  n.require(index >= -count && index <= count, "position ", index, " is outside the sequence");
  parts.insert(parts.begin() + static_cast<int64_t>(index < 0 ? index + count : index), n.input(1));
  if (n.wants(0))
    n.scope.sequences[n.proto.output(0)] = parts;
  return {};
}

Value joinSequence(Node &n) {
  SmallVector<Value> parts = n.sequence(0);
  n.require(!parts.empty(), "its sequence is empty");
  int64_t axis = n.integer("axis", 0);
  if (n.integer("new_axis", 0) != 0)
    for (Value &part : parts)
      part = n.call("Unsqueeze", {part}, {integersAttribute("axes", axis)})[0];
  return concatenate(n, parts, axis);
}

Value tile(Node &n) {
  Expr x = n.input(0);
  Shape repeats = n.knownIntegers(1);
  n.require(repeats.size() == shapeOf(x).size(), "it needs a count for each axis");
  for (auto [dim, count] : llvm::zip(dimRange(0, rankOf(x)), repeats)) {
    Shape shape(shapeOf(x));
    Shape repeated = shape;
    repeated.insert(repeated.begin() + dim, count);
    checkShape(repeated, "its result");
    x = n.sizedBy(n.b.broadcast(x, repeated, otherDims(dim, rankOf(x) + 1)), dim, n.input(1), dim);
    x = n.b.reshape(x, withSize(shape, dim, shape[dim] * count));
  }
  return x;
}

/// Padding that repeats the tensor's own elements.
Expr padFromInside(Node &n, Expr x, int64_t dim, int64_t before, int64_t after, StringRef mode) {
  int64_t size = shapeOf(x)[dim];
  n.require(mode == "edge" ? size > 0
                           : std::max(before, after) <= size - (mode == "reflect" ? 1 : 0),
            "the padding is longer than the tensor");
  auto side = [&](int64_t count, bool isFirst) -> Value {
    if (mode == "edge")
      return n.b.broadcastTo(n.b.sliceDim(x, dim, isFirst ? 0 : size - 1, 1),
                             withSize(shapeOf(x), dim, count));
    if (mode == "wrap")
      return n.b.sliceDim(x, dim, isFirst ? size - count : 0, count);
    return n.b.sliceDim(x, dim, isFirst ? count : size - 2, count, -1);
  };
  return n.b.concat({side(before, true), x, side(after, false)}, dim);
}

Value pad(Node &n) {
  Expr x = n.input(0);
  Shape amounts = n.list(1, "pads").value_or(Shape());
  Dims axes = n.list(3, "axes").value_or(dimRange(0, rankOf(x)));
  std::string mode = n.word("mode", "constant");
  n.require(amounts.size() == 2 * axes.size(), "it needs two amounts for each axis");
  n.require(llvm::is_contained({"constant", "edge", "reflect", "wrap"}, mode), "unknown mode ",
            mode);
  n.require(!n.has(2) || countOf(n.input(2)) == 1, "its value must be one number");
  Term fill = n.number("value", 0);
  if (n.has(2))
    fill = n.b.convert(n.b.reshape(n.input(2), {}), elementTypeOf(x));
  for (auto [axis, before, after] :
       llvm::zip(axes, amounts, llvm::drop_begin(amounts, axes.size()))) {
    int64_t dim = n.axis(axis, rankOf(x));
    n.require(llvm::isInt<40>(before) && llvm::isInt<40>(after), "its amounts are too large");
    // A negative amount cuts.
    int64_t kept = shapeOf(x)[dim] + std::min<int64_t>(before, 0) + std::min<int64_t>(after, 0);
    n.require(kept >= 0, "it cuts more than there is");
    x = n.b.sliceDim(x, dim, std::max<int64_t>(-before, 0), kept);
    before = std::max<int64_t>(before, 0);
    after = std::max<int64_t>(after, 0);
    if (mode == "constant")
      x = n.b.pad(x, withSize(Shape(rankOf(x), 0), dim, before),
                  withSize(shapeOf(x), dim, before + kept + after), fill);
    else if (before + after > 0)
      x = padFromInside(n, x, dim, before, after, mode);
  }
  return x;
}

Value triangle(Node &n) {
  Expr x = n.input(0);
  n.require(rankOf(x) >= 2, "it needs a matrix");
  Expr column = n.b.iota(shapeOf(x), rankOf(x) - 1);
  Expr diagonal = n.b.iota(shapeOf(x), rankOf(x) - 2);
  if (n.has(1))
    diagonal = diagonal + n.broadcastTo(n.b.convert(n.integers(1), n.b.getI64Type()), shapeOf(x));
  Expr kept = n.integer("upper", 1) != 0 ? column >= diagonal : column <= diagonal;
  return elementTypeOf(x).isInteger(1) ? n.b.logicalAnd(kept, x) : n.b.select(kept, x, 0.0);
}

} // namespace

void addShapeOps(OpTable &table) {
  table.insert({
      {"Constant", constant},
      {"ConstantOfShape", constantOfShape},
      {"Shape", shape},
      {"Size", size},
      {"Range", range},
      {"Expand", [](Node &n) { return expandBy(n, n.input(0), 1); }},
      {"Reshape", reshape},
      {"Flatten", flatten},
      {"Squeeze", squeeze},
      {"Unsqueeze", unsqueeze},
      {"Transpose", transpose},
      {"Slice", slice},
      {"Concat", [](Node &n) { return concatenate(n, n.allInputs(), n.integer("axis", 0)); }},
      {"Split", split},
      {"SplitToSequence", splitToSequence},
      {"SequenceAt", sequenceAt},
      {"SequenceConstruct", makeSequence},
      {"SequenceEmpty", makeSequence},
      {"SequenceInsert", insertIntoSequence},
      {"SequenceLength", [](Node &n) { return n.b.integer(std::ssize(n.sequence(0))); }},
      {"ConcatFromSequence", joinSequence},
      {"Tile", tile},
      {"Pad", pad},
      {"Trilu", triangle},
  });
}

} // namespace acc::importer
