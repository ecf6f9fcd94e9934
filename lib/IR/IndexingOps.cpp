#include "Rules.h"

namespace acc {

namespace {

/// `table` is what is indexed, and `values` what is read from it or added to it.
LogicalResult verifyIndexing(Operation *op, Value table, Value values, ValueRange indices,
                             ArrayRef<int64_t> dims) {
  if (static_cast<int64_t>(dims.size()) != rankOf(table) ||
      llvm::count(dims, -1) != static_cast<int64_t>(indices.size()))
    return op->emitOpError() << "needs an entry of `dims` per dimension, and indices for each -1";
  if (countOf(table) == 0 && countOf(values) != 0)
    return op->emitOpError() << "indexes an empty tensor";
  Dims followed = llvm::filter_to_vector(dims, [](int64_t dim) { return dim != -1; });
  if (failed(verifyDims(op, followed, rankOf(values))))
    return failure();
  for (auto [size, dim] : llvm::zip(shapeOf(table), dims))
    if (dim != -1 && size != shapeOf(values)[dim])
      return op->emitOpError() << "follows dimension " << dim << " with one of another size";
  for (Value index : indices)
    if (failed(verifyShape(op, index, shapeOf(values), "indices")))
      return failure();
  return success();
}

/// A gather's or a scatter's indices in StableHLO's terms. Along a dimension that no index varies
/// with, whole slices move, as the rows of an embedding do.
struct Slicing {
  Slicing(Builder &b, Value table, Value values, ValueRange indices, ArrayRef<int64_t> dims) {
    for (auto [own, dim] : llvm::enumerate(dims)) {
      auto isUniform = [dim](Value index) { return isUniformAlong(index, dim); };
      bool isWhole = dim != -1 && (windows.empty() || windows.back() < dim) &&
                     llvm::all_of(indices, isUniform);
      (isWhole ? windows : indexed).push_back(isWhole ? dim : static_cast<int64_t>(own));
      sizes.push_back(isWhole ? shapeOf(table)[own] : 1);
    }
    Shape first(shapeOf(values));
    for (int64_t dim : windows)
      first[dim] = 1;
    Shape column = pick(first, otherDims(windows, rankOf(values)));
    column.push_back(1);
    SmallVector<Value> columns;
    auto next = indices.begin();
    for (int64_t own : indexed) {
      Value index = dims[own] != -1 ? b.iota(first, dims[own])
                                    : b.slice(*next++, Shape(first.size(), 0), first);
      // A scatter would drop what is out of range.
      index = b.minimum(b.maximum(index, 0.0), static_cast<double>(shapeOf(table)[own] - 1));
      columns.push_back(b.reshape(llvm::isInt<32>(countOf(table))
                                      ? b.convert(index, b.getI32Type())
                                      : b.convert(index, b.getI64Type()),
                                  column));
    }
    starts = b.concat(columns, std::ssize(column) - 1);
  }

  /// `names` are the attribute's, and those of its first three fields.
  Attribute numbers(Builder &b, std::array<StringRef, 4> names) const {
    return hlo::attribute(b, names[0] + "<" + names[1] + " = " + hlo::list(windows) + ", " +
                                 names[2] + " = " + hlo::list(indexed) + ", " + names[3] + " = " +
                                 hlo::list(indexed) +
                                 ", index_vector_dim = " + Twine(rankOf(starts) - 1) + ">");
  }

  /// Of the values, and of the table.
  Dims windows, indexed;
  Shape sizes;
  Value starts;
};

/// If each element of `index` is the sum of its coordinates times fixed strides: those strides.
std::optional<Shape> stridesOf(Value index, int depth = 0) {
  constexpr int deepest = 8;
  Shape strides(rankOf(index), 0);
  Operation *op = index.getDefiningOp();
  if (auto iota = dyn_cast_or_null<IotaOp>(op))
    return withSize(strides, static_cast<int64_t>(iota.getDim()), 1);
  if (!isa_and_nonnull<BroadcastOp, ReshapeOp, arith::AddIOp, arith::MulIOp>(op) ||
      depth == deepest)
    return std::nullopt;
  std::optional<Shape> inner = stridesOf(op->getOperand(0), depth + 1);
  std::optional<Shape> other =
      isa<arith::AddIOp>(op) ? stridesOf(op->getOperand(1), depth + 1) : strides;
  std::optional<double> scale = isa<arith::MulIOp>(op) ? splatOf(op->getOperand(1)) : 1;
  if (!inner || !other || !scale || std::abs(*scale) > INT32_MAX)
    return std::nullopt;
  for (auto [from, stride] : llvm::enumerate(*inner)) {
    std::optional<int64_t> dim = from;
    if (auto broadcast = dyn_cast<BroadcastOp>(op))
      dim = broadcast.getDims()[from];
    else if (isa<ReshapeOp>(op))
      dim = dimAfterReshape(shapeOf(op->getOperand(0)), shapeOf(index), *dim);
    if (stride != 0 && (!dim || !llvm::isInt<32>(stride)))
      return std::nullopt;
    if (stride != 0)
      (*other)[*dim] += stride * static_cast<int64_t>(*scale);
  }
  return other;
}

/// The dimensions whose elements `index` numbers in row-major order, if that is all it does.
std::optional<Dims> dimsNumberedBy(Value index) {
  std::optional<Shape> strides = stridesOf(index);
  if (!strides)
    return std::nullopt;
  Dims dims = llvm::filter_to_vector(dimRange(0, rankOf(index)),
                                     [&](int64_t dim) { return (*strides)[dim] != 0; });
  llvm::sort(dims, [&](int64_t a, int64_t b) { return (*strides)[a] > (*strides)[b]; });
  if (pick(*strides, dims) != rowMajorStrides(pick(shapeOf(index), dims)))
    return std::nullopt;
  return dims;
}

} // namespace

//===--- Iota ---------------------------------------------------------------------------------===//

LogicalResult IotaOp::verify() { return verifyDims(*this, getDim(), rankOf(getResult())); }

SmallVector<Value> IotaOp::stablehlo(Builder &b) {
  return {hlo::make(b, "iota", {}, getType(), {{"iota_dimension", getDimAttr()}})};
}

FactorRule IotaOp::factors() { return FactorRule::aligned(*this); }

DenseElementsAttr IotaOp::evaluate(ArrayRef<DenseElementsAttr> operands) {
  SmallVector<int64_t> values;
  forEachIndex(shapeOf(getResult()),
               [&](ArrayRef<int64_t> index) { values.push_back(index[getDim()]); });
  return makeIntegers(getType(), values);
}

OpFoldResult IotaOp::fold(FoldAdaptor adaptor) {
  return shapeOf(getResult())[getDim()] == 1 ? makeIntegers(getType(), 0) : OpFoldResult();
}

//===--- Gather -------------------------------------------------------------------------------===//

LogicalResult GatherOp::verify() {
  return verifyIndexing(*this, getInput(), getResult(), getIndices(), getDims());
}

Value GatherOp::gradient(Builder &b, unsigned operand, Expr g) {
  return b.make<ScatterOp>(b.fullLike(getInput(), 0), g, getIndices(), getDims());
}

SmallVector<Value> GatherOp::stablehlo(Builder &b) {
  if (getIndices().empty())
    return {b.broadcast(getInput(), shapeOf(*this), getDims())};
  Slicing slicing(b, getInput(), getResult(), getIndices(), getDims());
  Attribute numbers =
      slicing.numbers(b, {"gather", "offset_dims", "collapsed_slice_dims", "start_index_map"});
  return {hlo::make(
      b, "gather", {getInput(), slicing.starts}, getType(),
      {{"dimension_numbers", numbers}, {"slice_sizes", b.getDenseI64ArrayAttr(slicing.sizes)}})};
}

FactorRule GatherOp::factors() {
  FactorRule rule = FactorRule::aligned(*this);
  rule.operands[0] = Dims(getDims());
  return rule;
}

DenseElementsAttr GatherOp::evaluate(ArrayRef<DenseElementsAttr> operands) {
  auto indices = llvm::map_to_vector(operands.drop_front(), integersOf);
  int64_t position = -1;
  return rearrange(getType(), operands.front(), [&](ArrayRef<int64_t> index) {
    ++position;
    Dims source;
    const auto *next = indices.begin();
    for (auto [dim, size] : llvm::zip(getDims(), shapeOf(getInput())))
      source.push_back(dim != -1 ? index[dim]
                                 : std::clamp<int64_t>((*next++)[position], 0, size - 1));
    return ElementSource{0, positionOf(source, shapeOf(getInput()))};
  });
}

LogicalResult GatherOp::canonicalize(GatherOp op, PatternRewriter &rewriter) {
  Builder b(op.getLoc(), rewriter);
  Value input = op.getInput();
  if (SplatElementsAttr splat; matchPattern(input, m_Constant(&splat)))
    return replace(rewriter, op, b.constant(splat.resizeSplat(op.getType())));
  if (op.getIndices().empty())
    return replace(rewriter, op, b.broadcast(input, shapeOf(op), op.getDims()));

  // An index that is a constant, or just counts, needs no gathering: it is a slice.
  Dims dims(op.getDims());
  SmallVector<Value> indices(op.getIndices());
  auto *index = indices.begin();
  for (int64_t dim : dimRange(0, rankOf(input))) {
    if (dims[dim] != -1)
      continue;
    auto size = static_cast<double>(shapeOf(input)[dim]);
    std::optional<double> fixed = splatOf(*index);
    std::optional<Dims> numbered = dimsNumberedBy(*index);
    Shape sizes = pick(shapeOf(op), numbered.value_or(Dims()));
    if (fixed && *fixed >= 0 && *fixed < size) {
      input = b.reshape(b.sliceDim(input, dim, static_cast<int64_t>(*fixed), 1),
                        pick(shapeOf(input), otherDims(dim, rankOf(input))));
      dims.erase(dims.begin() + dim);
    } else if (numbered && product(sizes) <= shapeOf(input)[dim] &&
               llvm::none_of(*numbered,
                             [&](int64_t one) { return llvm::is_contained(dims, one); })) {
      Shape shape(shapeOf(input));
      shape.insert(shape.erase(shape.begin() + dim), sizes.begin(), sizes.end());
      input = b.reshape(b.sliceDim(input, dim, 0, product(sizes)), shape);
      dims.insert(dims.erase(dims.begin() + dim), numbered->begin(), numbered->end());
    } else {
      ++index;
      continue;
    }
    indices.erase(index);
    return replace(rewriter, op, b.gather(input, indices, dims, shapeOf(op)));
  }
  return failure();
}

//===--- Scatter ------------------------------------------------------------------------------===//

LogicalResult ScatterOp::verify() {
  return verifyIndexing(*this, getInit(), getUpdates(), getIndices(), getDims());
}

Value ScatterOp::gradient(Builder &b, unsigned operand, Expr g) {
  return operand == 0 ? g : b.gather(g, getIndices(), getDims(), shapeOf(getUpdates()));
}

SmallVector<Value> ScatterOp::stablehlo(Builder &b) {
  if (countOf(getUpdates()) == 0)
    return {getInit()};
  if (getIndices().empty()) {
    Dims others = otherDims(getDims(), rankOf(getUpdates())), order(getDims());
    llvm::append_range(order, others);
    return {b(getInit()) + b.sum(b.transpose(getUpdates(), order),
                                 dimRange(rankOf(getInit()), std::ssize(order)))};
  }
  Slicing slicing(b, getInit(), getUpdates(), getIndices(), getDims());
  Attribute numbers = slicing.numbers(
      b, {"scatter", "update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims"});
  return {hlo::makeCombining(b, "scatter", Reduction::Sum,
                             {getInit(), slicing.starts, getUpdates()}, getType(),
                             {{"scatter_dimension_numbers", numbers}})};
}

FactorRule ScatterOp::factors() {
  FactorRule rule(*this);
  for (int64_t dim : dimRange(0, rankOf(getUpdates()))) {
    bool followed = llvm::is_contained(getDims(), dim);
    rule.add(shapeOf(getUpdates())[dim], followed ? std::nullopt : std::optional(Reduction::Sum));
  }
  for (Dims &dims : rule.operands)
    dims = dimRange(0, rankOf(getUpdates()));
  rule.operands[0] = rule.results[0] = Dims(getDims());
  rule.linear = {0, 1};
  rule.accumulator = 0;
  return rule;
}

} // namespace acc
