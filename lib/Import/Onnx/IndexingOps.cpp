#include "Node.h"

namespace acc::importer {

namespace {

/// Counts negative indices from the end of dimension `dim` of `x`.
Expr fromEnd(Node &n, Expr indices, Value x, int64_t dim) {
  n.require(shapeOf(x)[dim] > 0, "it indexes an empty axis");
  Expr size = n.b.convert(n.b.extent(x, dim), elementTypeOf(indices));
  Expr negative = indices < 0.0;
  return n.b.select(negative, indices + size, indices);
}

/// What the audit found, or the third argument of a recorded `aten.embedding(table, ids,
/// padding_idx)`.
std::optional<int64_t> paddingIndex(const Node &n) {
  int64_t index = -1;
  StringRef found = metadata(n.proto, key::paddingIndex);
  if ((found.empty() ? n.torchArgument("aten.embedding", 2) : found).getAsInteger(10, index) ||
      index < 0)
    return std::nullopt;
  return index;
}

Value gather(Node &n) {
  Builder &b = n.b;
  Expr x = n.input(0);
  Expr indices = n.integers(1);
  int64_t dim = n.axis(n.integer("axis", 0), rankOf(x));
  int64_t size = shapeOf(x)[dim];
  n.require(size > 0, "it indexes an empty axis");
  if (std::optional<double> fixed = splatOf(indices);
      fixed && *fixed >= 0 && rankOf(indices) == 0) {
    n.require(*fixed < static_cast<double>(size), "index ", *fixed, " is outside an axis of ",
              size);
    return b.reshape(b.sliceDim(x, dim, static_cast<int64_t>(*fixed), 1),
                     pick(shapeOf(x), otherDims(dim, rankOf(x))));
  }
  // A negative token id is a mistake in the data, as it is to PyTorch, and is reported.
  bool isLookup = dim == 0 && x.getDefiningOp<ReadOp>() && !n.scope.evaluator(indices) &&
                  !n.torchCall().contains("aten.index");
  Expr rows = b.take(x, isLookup ? indices : fromEnd(n, indices, x, dim), dim);
  std::optional<int64_t> padding = paddingIndex(n);
  if (!padding || dim != 0)
    return rows;
  return withoutGradientAt(b, rows, indices, static_cast<double>(*padding));
}

/// The operands of a `step.gather` or `step.scatter`, whose values have the given shape.
struct Addressing {
  SmallVector<Value> indices;
  Dims dims;
  Shape shape;
};

/// For GatherElements and ScatterElements: one axis is indexed, and the others are followed.
Addressing alongAxis(Node &n, Value x) {
  Expr given = n.integers(1);
  n.require(rankOf(given) == rankOf(x), "its indices must have its input's rank");
  int64_t axis = n.axis(n.integer("axis", 0), rankOf(x));
  Addressing addressing{{}, {}, Shape(shapeOf(given))};
  for (int64_t dim : dimRange(0, rankOf(x))) {
    bool isFollowed = dim != axis && shapeOf(given)[dim] == shapeOf(x)[dim];
    addressing.dims.push_back(isFollowed ? dim : -1);
    if (!isFollowed)
      addressing.indices.push_back(dim == axis ? fromEnd(n, given, x, dim)
                                               : n.b.iota(shapeOf(given), dim));
  }
  return addressing;
}

/// For GatherND and ScatterND: the last axis of the indices holds coordinates.
Addressing byCoordinates(Node &n, Value x) {
  Expr given = n.integers(1);
  int64_t batch = n.integer("batch_dims", 0);
  int64_t last = rankOf(given) - 1;
  n.require(batch >= 0 && batch <= last && batch + shapeOf(given)[last] <= rankOf(x) &&
                shapeOf(x).take_front(batch) == shapeOf(given).take_front(batch),
            "indices of shape ", formatShape(shapeOf(given)), " do not fit ",
            formatShape(shapeOf(x)));
  int64_t count = shapeOf(given)[last];
  Addressing addressing{{}, dimRange(0, batch), Shape(shapeOf(given).drop_back())};
  llvm::append_range(addressing.shape, shapeOf(x).drop_front(batch + count));
  for (int64_t which : dimRange(0, count)) {
    Expr index = n.b.reshape(n.b.sliceDim(given, last, which, 1), shapeOf(given).drop_back());
    addressing.indices.push_back(
        n.b.broadcast(fromEnd(n, index, x, batch + which), addressing.shape, dimRange(0, last)));
    addressing.dims.push_back(-1);
  }
  llvm::append_range(addressing.dims,
                     dimRange(last, static_cast<int64_t>(addressing.shape.size())));
  return addressing;
}

Importer gathering(Addressing (*address)(Node &, Value)) {
  return [address](Node &n) -> Value {
    Addressing where = address(n, n.input(0));
    return n.b.gather(n.input(0), where.indices, where.dims, where.shape);
  };
}

/// `x[:, 1:] = y` is exported with the number of each row as an index. Followed instead, the rows
/// are seen to be independent.
void followRows(Node &n, Addressing &where, Value x) {
  if (where.dims.front() != -1 || where.shape.empty() ||
      where.shape.front() != shapeOf(x).front() || llvm::is_contained(where.dims, 0))
    return;
  DenseElementsAttr known = n.scope.evaluator(where.indices.front());
  int64_t inRow = product(ArrayRef(where.shape).drop_front());
  if (!known || llvm::any_of(llvm::enumerate(integersOf(known)), [&](auto entry) {
        return entry.value() != static_cast<int64_t>(entry.index()) / inRow;
      }))
    return;
  where.indices.erase(where.indices.begin());
  where.dims.front() = 0;
}

Value scatter(Node &n, Addressing where) {
  if (where.indices.size() > 1)
    followRows(n, where, n.input(0));
  Builder &b = n.b;
  Type element = elementTypeOf(n.input(0));
  Type summed = element.isInteger(1) ? b.getI32Type() : element;
  Expr x = b.convert(n.input(0), summed);
  Expr updates = n.broadcastTo(b.convert(n.input(2), summed), where.shape);
  auto addInto = [&](Value init, Value values) {
    return b.make<ScatterOp>(init, values, where.indices, where.dims);
  };
  std::string reduction = n.word("reduction", "none");
  if (reduction == "add")
    return b.convert(addInto(x, updates), element);
  n.require(reduction == "none", "reduction '", reduction, "' is not supported");
  // ONNX leaves it open which of several updates to one place wins; equal ones must survive.
  Expr zeros = b.fullLike(x, 0);
  Expr hits = addInto(zeros, b.fullLike(updates, 1));
  Expr total = addInto(zeros, updates);
  Expr written = total / b.maximum(hits, 1.0);
  return b.convert(b.select(hits > 0.0, written, x), element);
}

Value oneHot(Node &n) {
  Builder &b = n.b;
  Expr indices = b.convert(n.input(0), b.getI64Type());
  double depth = n.knownNumber(1);
  n.require(depth >= 1 && depth < 0x1p40 && countOf(n.input(2)) == 2,
            "it needs a depth and two values");
  int64_t dim = n.axis(n.integer("axis", -1), rankOf(indices) + 1);
  Shape shape(shapeOf(indices));
  shape.insert(shape.begin() + dim, static_cast<int64_t>(depth));
  checkShape(shape, "its result");
  Expr negative = indices < 0.0;
  indices = b.broadcast(b.select(negative, indices + depth, indices), shape,
                        otherDims(dim, rankOf(indices) + 1));
  auto value = [&](int64_t which) {
    return b.reshape(b.sliceDim(b.reshape(n.input(2), 2), 0, which, 1), {});
  };
  Expr isHot = equal(indices, b.iota(shape, dim));
  Expr on = value(1);
  return b.select(isHot, on, value(0));
}

} // namespace

Expr withoutGradientAt(Builder &b, Expr rows, Expr indices, double padding) {
  Expr isPadding =
      b.broadcast(equal(indices, padding), shapeOf(rows), dimRange(0, rankOf(indices)));
  return b.select(isPadding, b.stopGradient(rows), rows);
}

void addIndexingOps(OpTable &table) {
  table.insert({
      {"Gather", gather},
      {"OneHot", oneHot},
      {"GatherElements", gathering(alongAxis)},
      {"GatherND", gathering(byCoordinates)},
      {"ScatterElements", [](Node &n) { return scatter(n, alongAxis(n, n.input(0))); }},
      {"ScatterND", [](Node &n) { return scatter(n, byCoordinates(n, n.input(0))); }},
  });
}

} // namespace acc::importer
