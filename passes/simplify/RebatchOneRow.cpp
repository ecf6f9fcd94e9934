// Changes a batch of one row, which no shape shows: it could lie between any two dimensions.
//
// So the graph is read as a function of one row, and applied to each. That is right wherever the
// batch is put, as long as the operands of an op agree, and the op treats the rows apart; it is
// moved where they do not. Its likeliest place matters only to tell a sum over the batch.
#include "Rebatch.h"

namespace acc::rebatch {

namespace {

/// A scalar of each row needs a dimension to hold the rows.
Shape rowShape(Value old) { return rankOf(old) == 0 ? Shape{1} : Shape(shapeOf(old)); }

BatchDim outermost(Value old, int64_t dim) { return {dim, rowShape(old)[dim]}; }

/// The elements of one row that lie between two rows.
int64_t strideOf(Value old, BatchDim batch) {
  return rowMajorStrides(rowShape(old))[batch.dim] * batch.inner;
}

/// The likeliest place for a batch of that stride: a dimension of its own, or else the front of one
/// that holds no features, as the last one does.
std::optional<BatchDim> placeFor(ArrayRef<int64_t> shape, int64_t stride) {
  SmallVector<BatchDim> places;
  for (auto [dim, size, unit] : llvm::enumerate(shape, rowMajorStrides(shape))) {
    if (stride % unit != 0 || size % (stride / unit) != 0)
      continue;
    places.push_back({static_cast<int64_t>(dim), stride / unit});
    if (size == 1)
      return places.back();
  }
  if (places.size() > 1 && places.back().dim + 1 == std::ssize(shape))
    places.pop_back();
  return places.empty() ? std::nullopt : std::optional(places.back());
}

class RowMapper {
public:
  RowMapper(Builder &b, Block &old, ValueRange inputs)
      : b(b), input(inputs.front()), rows(shapeOf(input).front()) {
    for (auto [from, to] : llvm::zip(old.getArguments(), inputs))
      built[from] = {to, BatchDim{0, 1}};
  }

  void visit(Operation *op) {
    b.setLoc(op->getLoc());
    auto batched = llvm::filter_to_vector(op->getOperands(), [&](Value x) { return batchOf(x); });
    if (isa<BoundOp>(op))
      return forward(op);
    if (llvm::any_of(batched, [](Value x) { return countOf(x) == 0; }))
      refuse("makes an empty tensor of each row");
    if (isa<func::ReturnOp>(op) && llvm::any_of(batched, [](Value x) { return rankOf(x) == 0; }))
      refuse("returns one number per row, and does not say whether to sum or average them");
    if (batched.empty() || isa<ExtentOp, func::ReturnOp>(op))
      return copy(op);
    if (auto reshape = dyn_cast<ReshapeOp>(op))
      return visitReshape(reshape);
    if (auto broadcast = dyn_cast<BroadcastOp>(op))
      return visitBroadcast(broadcast);
    if (isElementwise(op))
      return visitElementwise(op, batched);
    if (std::optional<Indexing> indexing = Indexing::of(op); indexing && crossesRows(op, *indexing))
      return visitIndexing(op, *indexing, batched);
    visitByFactors(op, batched);
  }

private:
  struct Built {
    Value value;
    std::optional<BatchDim> batch;
  };

  [[noreturn]] void refuse(const char *reason) const { throw Refusal(b.getLoc(), reason); }
  std::optional<BatchDim> batchOf(Value old) const { return built.lookup(old).batch; }

  Shape resized(Value old, BatchDim batch) const {
    Shape shape = rowShape(old);
    shape[batch.dim] *= rows;
    return shape;
  }

  /// The new value for `old`, with the batch in the given place, or as it is.
  Value get(Value old, std::optional<BatchDim> wanted) {
    auto [value, batch] = built.lookup(old);
    if (!wanted || batch == wanted)
      return value;
    int64_t count = countOf(old), stride = strideOf(old, *wanted);
    Shape shape = resized(old, *wanted);
    if (count == 0)
      return b.full(shape, elementTypeOf(old), 0);
    if (!batch && rankOf(old) > 0 && shapeOf(old)[wanted->dim] == 1)
      return b.broadcastTo(value, shape);
    if (!batch)
      return b.reshape(b.broadcast(b.reshape(value, {count / stride, stride}),
                                   {count / stride, rows, stride}, {0, 2}),
                       shape);
    if (int64_t before = strideOf(old, *batch); before != stride) {
      value = b.moveDim(b.reshape(value, {count / before, rows, before}), 1, 0);
      value = b.moveDim(b.reshape(value, {rows, count / stride, stride}), 0, 1);
    }
    return b.reshape(value, shape);
  }

  void remake(Operation *op, ValueRange operands, ArrayRef<std::optional<BatchDim>> places) {
    SmallVector<Type> types;
    for (auto [result, batch] : llvm::zip_equal(op->getResults(), places))
      types.push_back(batch ? cast<ShapedType>(result.getType()).clone(resized(result, *batch))
                            : result.getType());
    Operation *made = b.remake(op, operands, types);
    for (auto [result, value, batch] : llvm::zip(op->getResults(), made->getResults(), places))
      built[result] = {value, batch};
  }

  SmallVector<Value> operandsAt(ValueRange operands, std::optional<BatchDim> batch) {
    return llvm::map_to_vector(operands, [&](Value x) { return get(x, batch); });
  }

  void copy(Operation *op) {
    remake(op, operandsAt(op->getOperands(), std::nullopt),
           SmallVector<std::optional<BatchDim>>(op->getNumResults()));
  }

  void forward(Operation *op) {
    Built same = built.lookup(op->getOperand(0));
    built[op->getResult(0)] = same;
  }

  void visitReshape(ReshapeOp op) {
    Value x = op.getInput();
    std::optional<BatchDim> from = batchOf(x);
    std::optional<BatchDim> to = from ? placeFor(rowShape(op), strideOf(x, *from)) : std::nullopt;
    if (!to)
      from = outermost(x, 0);
    BatchDim place = to.value_or(outermost(op, 0));
    built[op] = {b.reshape(get(x, from), resized(op, place)), place};
  }

  /// The importer drops dimensions of size 1 before it broadcasts, so the batch's place is lost.
  void visitBroadcast(BroadcastOp op) {
    Value x = op.getInput();
    Shape from{rows}, to{rows};
    Dims dims{0};
    llvm::append_range(from, shapeOf(x));
    llvm::append_range(to, shapeOf(op));
    for (int64_t dim : op.getDims())
      dims.push_back(dim + 1);
    Expr each = b.broadcast(b.reshape(get(x, outermost(x, 0)), from), to, dims);
    built[op] = {b.reshape(each, resized(op, outermost(op, 0))), outermost(op, 0)};
  }

  /// The operand whose idea of the batch's place is best.
  static Value leaderOf(ArrayRef<Value> batched) {
    const auto *leader =
        llvm::find_if(batched, [](Value x) { return !x.getDefiningOp<BroadcastOp>(); });
    return leader == batched.end() ? batched.front() : *leader;
  }

  void visitElementwise(Operation *op, ArrayRef<Value> batched) {
    std::optional<BatchDim> batch = batchOf(leaderOf(batched));
    remake(op, operandsAt(op->getOperands(), batch),
           SmallVector<std::optional<BatchDim>>(op->getNumResults(), batch));
  }

  /// Whether the batch lies in a dimension that the op addresses by index.
  bool crossesRows(Operation *op, const Indexing &indexing) const {
    if (std::optional<BatchDim> batch = batchOf(op->getOperand(0)))
      return rankOf(op->getOperand(0)) > 0 && indexing.dims[batch->dim] < 0;
    return indexing.isScatter && !indexing.indexed.empty();
  }

  /// Lays the rows' tables end to end, and sends each row's indices to its own.
  void visitIndexing(Operation *op, const Indexing &indexing, SmallVector<Value> batched) {
    Value table = op->getOperand(0);
    llvm::erase(batched, table);
    Dims free = llvm::filter_to_vector(
        dimRange(0, std::ssize(rowShape(indexing.values))),
        [&](int64_t dim) { return !llvm::is_contained(indexing.dims, dim); });
    if (free.empty())
      refuse("indexes in a way that leaves no dimension for the batch");
    std::optional<BatchDim> led = batched.empty() ? std::nullopt : batchOf(leaderOf(batched));
    BatchDim inValues =
        led && llvm::is_contained(free, led->dim) ? *led : outermost(indexing.values, free.front());
    std::optional<BatchDim> known = batchOf(table);
    BatchDim inTable = outermost(table, known ? known->dim : indexing.indexed.front());

    SmallVector<Value> operands{get(table, inTable)};
    llvm::append_range(operands, operandsAt(op->getOperands().drop_front(), inValues));
    Value &index = operands[operands.size() - indexing.indices.size() +
                            (llvm::find(indexing.indexed, inTable.dim) - indexing.indexed.begin())];
    Expr row = rowNumbers(b, shapeOf(index), inValues, rows, elementTypeOf(index));
    index = inTable.inner == 1 ? row : row * static_cast<double>(inTable.inner) + index;
    BatchDim place = indexing.isScatter ? inTable : inValues;
    remake(op, operands, {place});
    Value &result = built[op->getResult(0)].value;
    result = tieToBatch(b, result, place, input);
  }

  void visitByFactors(Operation *op, ArrayRef<Value> batched) {
    std::optional<FactorRule> rule = factorsOf(op);
    if (!rule)
      refuse("does something to the batch that acc cannot follow");
    BatchDim chosen = chooseFactor(op, *rule, leaderOf(batched));
    auto placeIn = [&](ArrayRef<int64_t> dims) -> std::optional<BatchDim> {
      std::optional<int64_t> dim = dimOfFactor(dims, chosen.dim);
      return dim ? std::optional(BatchDim{*dim, chosen.inner}) : std::nullopt;
    };
    SmallVector<Value> operands;
    for (auto [operand, dims] : llvm::zip(op->getOperands(), rule->operands))
      operands.push_back(get(operand, placeIn(dims)));
    remake(op, operands, llvm::map_to_vector(rule->results, placeIn));
  }

  /// The factor that will hold the batch, as the `dim` of a BatchDim.
  BatchDim chooseFactor(Operation *op, const FactorRule &rule, Value leader) const {
    auto isShared = [&](int64_t factor) {
      return llvm::all_of(llvm::zip(op->getOperands(), rule.operands), [&](auto operand) {
        return !batchOf(std::get<0>(operand)) || dimOfFactor(std::get<1>(operand), factor);
      });
    };
    ArrayRef<int64_t> dims =
        rule.operands[llvm::find(op->getOperands(), leader) - op->getOperands().begin()];
    BatchDim batch = batchOf(leader).value_or(BatchDim());
    if (int64_t factor = dims.empty() ? FactorRule::none : dims[batch.dim]; isShared(factor)) {
      if (!rule.factors[factor].reduction)
        return {factor, batch.inner};
      if (isa<ReduceOp>(op) && rule.factors[factor].size > 1 && rankOf(op->getResult(0)) > 0)
        refuse("reduces a dimension that may or may not include the batch");
      if (isa<ReduceOp>(op))
        return {factor, batch.inner};
    }
    std::optional<BatchDim> best;
    for (auto [index, factor] : llvm::enumerate(rule.factors))
      if (!factor.reduction && isShared(static_cast<int64_t>(index)) &&
          (!best || (factor.size == 1 && best->inner > 1)))
        best = {static_cast<int64_t>(index), factor.size};
    if (!best)
      refuse("may or may not mix the rows of a batch, which one row cannot show");
    return *best;
  }

  Builder &b;
  Value input;
  int64_t rows;
  DenseMap<Value, Built> built;
};

} // namespace

void fromOneRow(Builder &b, Block &old, ValueRange inputs) {
  RowMapper mapper(b, old, inputs);
  for (Operation &op : old)
    mapper.visit(&op);
}

} // namespace acc::rebatch
