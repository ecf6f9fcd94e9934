// Ops that read and write at places that tensors give.

#include "Call.h"

namespace acc::importer::aten {

namespace {

Expr indicesOf(Call &c, Value given) {
  c.require(!isFloat(given), "its indices must be integers");
  c.require(!elementTypeOf(given).isInteger(1),
            "indexing with a mask gives a shape that depends on the data; use torch.where");
  return c.b.convert(given, c.b.getI64Type());
}

/// PyTorch refuses a negative index in these ops, and so does the check of the data.
Expr lookUp(Call &c, Value table, Value indices, int64_t dim) {
  c.require(rankOf(table) > 0 && shapeOf(table)[dim] > 0, "it indexes an empty axis");
  return c.b.take(table, indicesOf(c, indices), dim);
}

Value embedding(Call &c) {
  Expr indices = c.tensor("indices");
  Expr rows = lookUp(c, c.floats("weight"), indices, 0);
  c.require(!c.flag("scale_grad_by_freq"), "scale_grad_by_freq is not supported");
  double padding = c.number("padding_idx");
  return padding < 0 ? rows : withoutGradientAt(c.b, rows, indices, padding);
}

/// Only bags of one length, which is what a matrix of indices gives, can be rows of a batch.
Value embeddingBag(Call &c) {
  enum Mode : uint8_t { Sum, Mean, Max };
  Builder &b = c.b;
  Shape offsets = c.integers("offsets");
  c.require(!offsets.empty() && !c.flag("include_last_offset") && !c.flag("scale_grad_by_freq") &&
                rankOf(c.floats("weight")) == 2,
            "include_last_offset and scale_grad_by_freq are not supported");
  Expr indices = c.reshape(c.tensor("indices"), {std::ssize(offsets), -1});
  for (auto [bag, offset] : llvm::enumerate(offsets))
    c.require(offset == static_cast<int64_t>(bag) * shapeOf(indices)[1],
              "its bags must have one length; pass a matrix of indices");
  Expr rows = lookUp(c, c.floats("weight"), indices, 0);
  if (c.has("per_sample_weights"))
    rows = rows * c.unsqueeze(c.reshape(c.floats("per_sample_weights"), shapeOf(indices)), -1);
  Expr counts = c.unsqueeze(notEqual(indices, c.number("padding_idx", -1)), -1);
  Expr sizes = b.sum(b.convert(counts, c.floatType()), 1);
  if (c.integer("mode") == Max)
    return b.select(sizes > 0.0, b.reduce(Reduction::Max, b.select(counts, rows, -HUGE_VAL), 1),
                    0.0);
  Expr total = b.sum(b.select(counts, rows, 0.0), 1);
  return c.integer("mode") == Mean ? total / b.maximum(sizes, 1.0) : total;
}

/// NumPy's advanced indexing, as GatherND and ScatterND see it: the indexed dimensions come first.
class Subscript {
public:
  explicit Subscript(Call &c) : c(c), x(c.self()) {
    SmallVector<Value> given = c.tensors("indices");
    c.require(std::ssize(given) <= rankOf(x), "it has more indices than dimensions");
    for (auto [dim, index] : llvm::enumerate(given)) {
      if (index) {
        indexed.push_back(static_cast<int64_t>(dim));
        indices.push_back(indicesOf(c, index));
      }
    }
    c.require(!indices.empty(), "it has no index");
    for (Expr index : c.promote(indices))
      shape = *broadcastShape(shape, shapeOf(index));
    order = indexed;
    llvm::append_range(order, otherDims(indexed, rankOf(x)));
  }

  Value read() {
    if (indices.size() == 1) {
      Expr index = c.b(indices.front());
      index = c.b.select(index < 0.0, index + c.b.extent(x, indexed.front()), index);
      return lookUp(c, x, index, indexed.front());
    }
    return c.b.transpose(c.onnx("GatherND", {c.b.transpose(x, order), coordinates()}),
                         resultOrder());
  }

  Value write(Value values, bool accumulates) {
    Shape gathered = shape;
    llvm::append_range(gathered, pick(shapeOf(x), otherDims(indexed, rankOf(x))));
    while (rankOf(values) > std::ssize(gathered))
      values = c.squeeze(values, 0);
    values = c.node.broadcastTo(values, pick(gathered, resultOrder()));
    Expr written = c.onnx(
        "ScatterND",
        {c.b.transpose(x, order), coordinates(), c.b.transpose(values, inverse(resultOrder()))},
        wordAttribute("reduction", accumulates ? "add" : "none"));
    return c.b.transpose(written, inverse(order));
  }

private:
  Value coordinates() {
    return c.concat(llvm::map_to_vector(indices,
                                        [&](Value index) -> Value {
                                          return c.unsqueeze(c.b.broadcastTo(index, shape), -1);
                                        }),
                    -1);
  }

  /// Adjacent indices leave their dimensions in place, and others move them to the front.
  Dims resultOrder() const {
    int64_t rank = std::ssize(shape);
    Dims result = dimRange(0, rank + rankOf(x) - std::ssize(indexed));
    if (indexed.back() - indexed.front() + 1 == std::ssize(indexed))
      std::rotate(result.begin(), result.begin() + rank, result.begin() + rank + indexed.front());
    return result;
  }

  Call &c;
  Expr x;
  Dims indexed, order;
  SmallVector<Value> indices;
  /// What the indices broadcast to.
  Shape shape;
};

/// `x[mask] = value` keeps its shape, as long as the value is the same for each place.
Value putUnderMask(Call &c, Value mask, int64_t firstDim) {
  Expr x = c.self();
  Expr values = c.b.convert(c.tensor("values"), elementTypeOf(x));
  int64_t trailing = rankOf(x) - firstDim - rankOf(mask);
  c.require(firstDim == 0 ? rankOf(values) <= trailing || countOf(values) == 1
                          : countOf(values) == 1,
            "assigning several values under a mask depends on the data; use torch.where");
  for (; trailing > 0; --trailing)
    mask = c.unsqueeze(mask, -1);
  values = c.node.broadcastTo(values, shapeOf(x));
  return c.b.select(c.node.broadcastTo(mask, shapeOf(x)),
                    c.flag("accumulate") ? x + values : values, x);
}

Value indexPut(Call &c) {
  SmallVector<Value> given = c.tensors("indices");
  auto *first = llvm::find_if(given, [](Value index) { return static_cast<bool>(index); });
  if (llvm::count(given, Value()) + 1 == std::ssize(given) && elementTypeOf(*first).isInteger(1))
    return putUnderMask(c, *first, first - given.begin());
  return Subscript(c).write(c.tensor("values"), c.flag("accumulate"));
}

Value scatter(Call &c, Value index, Value source, StringRef reduction) {
  return c.onnx(
      "ScatterElements", {c.self(), index, source},
      {integerAttribute("axis", c.integer("dim")), wordAttribute("reduction", reduction)});
}

Value scatterElements(Call &c, StringRef reduction) {
  Expr index = c.tensor("index");
  Expr source = c.tensor(c.has("src") ? "src" : "value");
  // The source may be larger than the index.
  if (rankOf(source) == rankOf(index))
    for (auto [dim, size] : llvm::enumerate(shapeOf(index)))
      if (size < shapeOf(source)[dim])
        source = c.b.sliceDim(source, static_cast<int64_t>(dim), 0, size);
  return scatter(c, index, source, reduction);
}

/// For the ops whose `index` is a vector that picks whole slices.
Value scatterSlices(Call &c, Value source, StringRef reduction) {
  Expr x = c.self();
  Expr index = c.reshape(c.tensor("index"), {-1});
  Shape shape = withSize(shapeOf(x), c.dim(x), countOf(index));
  return scatter(c, c.b.broadcast(index, shape, c.dim(x)), source, reduction);
}

Value takeAlongDim(Call &c) {
  Expr x = c.self();
  Expr index = c.tensor("indices");
  c.require(rankOf(index) == rankOf(x), "its indices must have its input's rank");
  int64_t dim = c.dim(x);
  index = c.onnx("Expand", {index, c.vector(withSize(shapeOf(x), dim, 1))});
  x = c.node.broadcastTo(x, withSize(shapeOf(index), dim, shapeOf(x)[dim]));
  return c.onnx("GatherElements", {x, index}, integerAttribute("axis", dim));
}

Value oneHot(Call &c) {
  int64_t classes = c.integer("num_classes");
  c.require(classes > 0, "without num_classes, its result's shape depends on the data");
  checkShape(classes, "its result");
  Expr labels = c.unsqueeze(indicesOf(c, c.self()), -1);
  return c.b.convert(equal(labels, c.b.iota(classes, 0)), c.b.getI64Type());
}

/// The matrices of `self` that hold a diagonal, moved to the last two dimensions.
struct Diagonal {
  explicit Diagonal(Call &c) : offset(c.integer(c.has("offset") ? "offset" : "diagonal", 0)) {
    Expr x = c.self();
    Dims pair{c.node.axis(c.integer("dim1", 0), rankOf(x)),
              c.node.axis(c.integer("dim2", 1), rankOf(x))};
    order = otherDims(c.node.axes(pair, rankOf(x)), rankOf(x));
    llvm::append_range(order, pair);
    matrices = c.b.transpose(x, order);
    ArrayRef<int64_t> sizes = shapeOf(matrices).take_back(2);
    offset = std::clamp(offset, -sizes[0], sizes[1]);
    length =
        std::min(sizes[0] + std::min<int64_t>(offset, 0), sizes[1] - std::max<int64_t>(offset, 0));
    rows = rankOf(x) - 2;
    holds = equal(c.b.iota(shapeOf(matrices), rows) + c.b.integer(offset),
                  c.b.iota(shapeOf(matrices), rows + 1));
  }

  int64_t firstRow() const { return std::max<int64_t>(-offset, 0); }

  int64_t offset = 0, length = 0, rows = 0;
  Dims order;
  Expr matrices, holds;
};

Value diagonal(Call &c) {
  Diagonal d(c);
  Expr byRow = c.b.sum(c.b.select(d.holds, d.matrices, 0.0), d.rows + 1);
  return c.b.sliceDim(byRow, d.rows, d.firstRow(), d.length);
}

Value replaceDiagonal(Call &c, Value values) {
  Diagonal d(c);
  Shape byRow(shapeOf(d.matrices).drop_back());
  values = c.node.broadcastTo(c.b.convert(values, elementTypeOf(d.matrices)),
                              withSize(byRow, d.rows, d.length));
  values = c.b.pad(values, withSize(Shape(byRow.size(), 0), d.rows, d.firstRow()), byRow);
  return c.b.transpose(c.b.select(d.holds, c.unsqueeze(values, -1), d.matrices), inverse(d.order));
}

Value diagonalMatrix(Call &c) {
  Expr x = c.self();
  c.require(rankOf(x) > 0 && c.integer("offset", 0) == 0 && c.integer("diagonal", 0) == 0 &&
                c.integer("dim1", -2) == -2 && c.integer("dim2", -1) == -1,
            "only the main diagonal of the last two dimensions is supported");
  Expr places = c.b.iota(shapeOf(x).back(), 0);
  return c.b.select(equal(c.unsqueeze(places, 1), places), c.unsqueeze(x, -1), 0.0);
}

/// Windows along a dimension, whose entries become the last one.
Value unfold(Call &c) {
  Expr x = c.self();
  int64_t dim = c.dim(x, "dimension");
  int64_t size = c.integer("size");
  int64_t step = c.integer("step");
  c.require(size > 0 && size <= shapeOf(x)[dim] && step > 0, "its window does not fit");
  Shape windows{(shapeOf(x)[dim] - size) / step + 1, size};
  Expr places = c.b.iota(windows, 0) * c.b.integer(step) + c.b.iota(windows, 1);
  return c.b.moveDim(c.b.take(x, places, dim), dim + 1, rankOf(x));
}

/// As if `self` were the whole of a dense storage. If each row of the result comes from one stretch
/// of it, the rows stay a dimension, along which devices can divide them.
Value asStrided(Call &c) {
  Shape size = c.integers("size"), stride = c.integers("stride");
  int64_t offset = c.integer("storage_offset", 0), count = countOf(c.self()), last = offset;
  c.require(size.size() == stride.size() && product(size) > 0, "it needs elements");
  for (auto [entries, step] : llvm::zip(size, stride))
    last += (entries - 1) * step;
  c.require(offset >= 0 && last < count, "it reaches outside its operand");
  bool keepsRows =
      !size.empty() && size[0] * stride[0] == count && last - (size[0] - 1) * stride[0] < stride[0];
  Shape window(ArrayRef(size).drop_front(keepsRows));
  Expr places = c.b.full(window, c.b.getI64Type(), static_cast<double>(offset));
  for (int64_t dim : dimRange(0, std::ssize(window)))
    places = places + c.b.iota(window, dim) * c.b.integer(stride[dim + keepsRows]);
  return c.b.take(c.reshape(c.self(), keepsRows ? Shape{size[0], stride[0]} : Shape{count}), places,
                  keepsRows);
}

} // namespace

void addIndexingOps(OpTable &table) {
  addRules(
      table,
      {
          {"embedding", embedding},
          {"embedding_bag _embedding_bag", embeddingBag},
          {"index _unsafe_index", [](Call &c) { return Subscript(c).read(); }},
          {"index_put _index_put_impl", indexPut},
          {"index_select",
           [](Call &c) {
             return lookUp(c, c.self(), c.reshape(c.tensor("index"), {-1}), c.dim(c.self()));
           }},
          {"gather",
           [](Call &c) {
             return c.onnx("GatherElements", {c.self(), c.tensor("index")},
                           integerAttribute("axis", c.integer("dim")));
           }},
          {"take_along_dim", takeAlongDim},
          {"scatter",
           [](Call &c) { return scatterElements(c, c.has("reduce") ? c.word("reduce") : "none"); }},
          {"scatter_add", [](Call &c) { return scatterElements(c, "add"); }},
          {"index_add",
           [](Call &c) { return scatterSlices(c, c.tensor("source") * c.number("alpha"), "add"); }},
          {"index_copy", [](Call &c) { return scatterSlices(c, c.tensor("source"), "none"); }},
          {"index_fill", [](Call &c) { return scatterSlices(c, c.tensor("value"), "none"); }},
          {"one_hot", oneHot},
          {"diagonal", diagonal},
          {"diagonal_scatter", [](Call &c) { return replaceDiagonal(c, c.tensor("src")); }},
          {"fill_diagonal",
           [](Call &c) {
             c.require(rankOf(c.self()) == 2 && !c.flag("wrap"), "it needs a matrix, and no wrap");
             return replaceDiagonal(c, c.tensor("fill_value"));
           }},
          {"diag_embed", diagonalMatrix},
          {"diag", [](Call &c) { return rankOf(c.self()) == 1 ? diagonalMatrix(c) : diagonal(c); }},
          {"trace", [](Call &c) { return c.b.sumAll(diagonal(c)); }},
          {"unfold", unfold},
          {"_acc_strided", asStrided},
      });
}

} // namespace acc::importer::aten
