// Changes a batch of two rows or more, whose place in every tensor the shapes determine.
//
// The batch is followed forwards from the inputs. Where it meets a tensor that was only sized after
// it, such as a mask or an iota, that tensor is built again, backwards from its use.
#include "Rebatch.h"

#include "acc/IR/Evaluate.h"

#include "llvm/Support/SaveAndRestore.h"

#include <cmath>
#include <map>
#include <set>

namespace acc::rebatch {

namespace {

using BatchDims = std::set<BatchDim>;

/// Integers that are `first + row * step`, as a row's number or its offset in a flat tensor is.
struct Progression {
  SmallVector<int64_t> first, step;
};

class Rebatcher {
public:
  Rebatcher(Builder &b, Block &old, ValueRange inputs)
      : b(b), input(inputs.front()), oldRows(shapeOf(old.getArgument(0)).front()),
        rows(shapeOf(input).front()) {
    for (auto [from, to] : llvm::zip(old.getArguments(), inputs))
      built[from] = {to, {{0, 1}}};
  }

  void visit(Operation *op) {
    if (auto division = dyn_cast<arith::DivFOp>(op))
      recount(division);
    warnOfFixedCount(op);
    for (auto [result, made] : llvm::zip(op->getResults(), build(op, 0, {})))
      built[result] = made;
  }

private:
  struct Built {
    Value value;
    BatchDims batch;
  };
  using Results = SmallVector<Built, 1>;

  [[noreturn]] void refuse(const char *reason) const { throw Refusal(b.getLoc(), reason); }
  const BatchDims &batchOf(Value old) const { return built.find(old)->second.batch; }

  Shape resized(Value old, const BatchDims &batch) const {
    Shape shape(shapeOf(old));
    for (auto [dim, inner] : batch) {
      if (shape[dim] != shapeOf(old)[dim] || shape[dim] % (oldRows * inner) != 0)
        refuse("makes a dimension that is no plain multiple of the batch");
      shape[dim] = shape[dim] / oldRows * rows;
    }
    return shape;
  }

  /// Builds `op` so that its operands and results follow the batch as given.
  Results remake(Operation *op, ArrayRef<BatchDims> operands, ArrayRef<BatchDims> results) {
    SmallVector<Value> values;
    for (auto [operand, batch] : llvm::zip_equal(op->getOperands(), operands))
      values.push_back(get(operand, batch));
    return remakeOn(op, values, results);
  }

  Results remakeOn(Operation *op, ValueRange operands, ArrayRef<BatchDims> results) {
    SmallVector<Type> types;
    for (auto [result, batch] : llvm::zip_equal(op->getResults(), results))
      types.push_back(cast<ShapedType>(result.getType()).clone(resized(result, batch)));
    Results made;
    for (auto [value, batch] : llvm::zip(b.remake(op, operands, types)->getResults(), results))
      made.push_back({value, batch});
    return made;
  }

  /// The new value for `old`, following the batch in `wanted` too.
  Value get(Value old, const BatchDims &wanted) {
    constexpr int deepest = 200;
    if (std::ranges::includes(batchOf(old), wanted))
      return built[old].value;
    std::pair key(old.getAsOpaquePointer(), wanted);
    if (auto found = stretched.find(key); found != stretched.end())
      return found->second;
    auto result = dyn_cast<OpResult>(old);
    if (!result || depth == deepest)
      refuse("pairs the batch with another dimension of the same size");
    llvm::SaveAndRestore deeper(depth, depth + 1);
    unsigned number = result.getResultNumber();
    Built made = build(result.getOwner(), number, wanted)[number];
    if (made.batch != wanted)
      refuse("pairs the batch with a tensor of fixed size");
    return stretched[key] = made.value;
  }

  /// `wanted` is what a later op asks of result `number`, beyond what the operands give it.
  Results build(Operation *op, unsigned number, const BatchDims &wanted) {
    // A refusal names the op where the batch met the tensor.
    if (depth == 0)
      b.setLoc(op->getLoc());
    auto operands = llvm::map_to_vector(op->getOperands(), [&](Value x) { return batchOf(x); });
    bool isUntouched = wanted.empty() && llvm::all_of(operands, std::mem_fn(&BatchDims::empty));
    if (auto bound = dyn_cast<BoundOp>(op))
      return buildBound(bound, wanted);
    if (isUntouched || isa<ExtentOp, func::ReturnOp>(op))
      return remake(op, operands, SmallVector<BatchDims>(op->getNumResults()));
    if (DenseElementsAttr elements; matchPattern(op, m_Constant(&elements)))
      return {{buildConstant(op->getResult(0), elements, wanted), wanted}};
    if (isa<ReadOp>(op))
      refuse("uses a stored tensor that has an entry for each row");
    if (auto reshape = dyn_cast<ReshapeOp>(op)) {
      ArrayRef<int64_t> from = shapeOf(reshape.getInput()), to = shapeOf(reshape);
      operands[0].merge(afterReshape(wanted, to, from));
      return remake(op, operands, afterReshape(operands[0], from, to));
    }
    if (std::optional<Indexing> indexing = Indexing::of(op))
      return buildIndexing(op, *indexing, wanted);
    return buildByFactors(op, operands, number, wanted);
  }

  BatchDims afterReshape(const BatchDims &batch, ArrayRef<int64_t> from, ArrayRef<int64_t> to) {
    BatchDims result;
    for (BatchDim one : batch)
      if (std::optional<BatchDim> found = reshaped(one, from, to, oldRows))
        result.insert(*found);
    if (result.size() != batch.size())
      refuse("splits the batch among dimensions");
    return result;
  }

  Results buildByFactors(Operation *op, SmallVector<BatchDims> operands, unsigned number,
                         const BatchDims &wanted) {
    std::optional<FactorRule> rule = factorsOf(op);
    if (!rule)
      refuse("does something to the batch that acc cannot follow");
    // Here a `dim` is a factor. `across` has the dimensions that the op needs all at once.
    BatchDims factors, across;
    auto collect = [&](const BatchDims &batch, ArrayRef<int64_t> dims) {
      for (auto [dim, inner] : batch)
        if (dims[dim] == FactorRule::none)
          across.insert({dim, inner});
        else
          factors.insert({dims[dim], inner});
    };
    for (auto [batch, dims] : llvm::zip(operands, rule->operands))
      collect(batch, dims);
    collect(wanted, rule->results[number]);

    SmallVector<BatchDims> results(op->getNumResults());
    auto spread = [&](MutableArrayRef<BatchDims> values, ArrayRef<Dims> factorsOfValues) {
      for (auto [batch, dims] : llvm::zip(values, factorsOfValues))
        for (auto [factor, inner] : factors)
          if (std::optional<int64_t> dim = dimOfFactor(dims, factor))
            batch.insert({*dim, inner});
    };
    spread(operands, rule->operands);
    spread(results, rule->results);
    if (isa<ReduceOp>(op) && results.front().size() < operands.front().size())
      sums.insert(op->getResult(0));
    for (BatchDim batch : across)
      followAcross(op, batch, operands, results.front());
    Results made = remake(op, operands, results);
    if (auto slice = made.front().value.getDefiningOp<SliceOp>()) {
      Shape starts(slice.getStarts());
      for (BatchDim batch : made.front().batch)
        starts[batch.dim] = starts[batch.dim] / oldRows * rows;
      slice.setStarts(starts);
    }
    return made;
  }

  /// An op that works along the batch must suit any number of rows, or move only whole batches.
  void followAcross(Operation *op, BatchDim batch, MutableArrayRef<BatchDims> operands,
                    BatchDims &result) const {
    int64_t whole = oldRows * batch.inner;
    if (auto slice = dyn_cast<SliceOp>(op); slice && slice.getSteps()[batch.dim] == 1) {
      int64_t start = slice.getStarts()[batch.dim], size = shapeOf(slice)[batch.dim];
      if (start + size <= batch.inner)
        return; // The first row is always there.
      if (start % whole != 0 || size % whole != 0)
        refuse("picks some rows of the batch");
    } else if (isa<SortOp>(op)) {
      // The file says how many it takes, whatever the batch.
      if (shapeOf(op->getResult(0))[batch.dim] > resized(op->getOperand(0), {batch})[batch.dim])
        refuse("sorts out more rows than there are");
      return;
    } else if (!isa<ConcatOp, CumulateOp, SoftmaxOp, LogSoftmaxOp, NormalizeOp, CrossEntropyOp>(
                   op)) {
      refuse("moves rows within the batch");
    }
    for (auto [operand, dims] : llvm::zip(op->getOperands(), operands))
      if (batch.dim < rankOf(operand))
        dims.insert(batch);
    if (batch.dim < rankOf(op->getResult(0)))
      result.insert(batch);
  }

  /// The file computes this size from a shape, so the new value of that tells if it is the batch.
  Results buildBound(BoundOp op, BatchDims batch) {
    auto dim = static_cast<int64_t>(op.getDim());
    int64_t size = shapeOf(op)[dim];
    batch.insert(batchOf(op.getInput()).begin(), batchOf(op.getInput()).end());
    DenseElementsAttr extent = evaluate(built[op.getExtent()].value);
    bool follows = extent && integersOf(extent).front() != size;
    if (follows && llvm::none_of(batch, [&](BatchDim one) { return one.dim == dim; }))
      batch.insert({dim, std::max<int64_t>(size / oldRows, 1)});
    if (!follows)
      return {{get(op.getInput(), batch), batch}};
    if (integersOf(extent).front() != resized(op, batch)[dim])
      refuse("makes a dimension that is no plain multiple of the batch");
    return remake(op, {batch, {}}, batch);
  }

  std::optional<Progression> progressionOf(DenseElementsAttr elements, BatchDim batch) const {
    ArrayRef<int64_t> shape = elements.getType().getShape();
    int64_t stride = rowMajorStrides(shape)[batch.dim] * batch.inner;
    SmallVector<int64_t> values = integersOf(elements);
    Progression found;
    for (int64_t position : dimRange(0, elements.size())) {
      if (position / stride % oldRows != 0)
        continue;
      int64_t first = values[position], second = values[position + stride];
      if (first != second && (first < 0 || second / 2 < first || !llvm::isInt<32>(second)))
        return std::nullopt;
      for (int64_t row : dimRange(2, oldRows))
        if (values[position + (row * stride)] != first + (row * (second - first)))
          return std::nullopt;
      found.first.push_back(first);
      found.step.push_back(second - first);
    }
    return found;
  }

  /// Repeats one row's elements for every row.
  Expr repeated(DenseElementsAttr row, Value old, BatchDim batch) {
    int64_t stride = rowMajorStrides(shapeOf(old))[batch.dim] * batch.inner;
    int64_t outer = row.size() / stride;
    if (row.isSplat())
      return b.constant(row.resizeSplat(row.getType().clone(resized(old, {batch}))));
    Expr matrix = b.reshape(b.constant(row), {outer, stride});
    return b.reshape(b.broadcast(matrix, {outer, rows, stride}, {0, 2}), resized(old, {batch}));
  }

  Value buildProgression(Value old, const Progression &progression, BatchDim batch) {
    auto type = RankedTensorType::get(std::ssize(progression.first), elementTypeOf(old));
    Expr first = repeated(makeIntegers(type, progression.first), old, batch);
    Expr step = repeated(makeIntegers(type, progression.step), old, batch);
    return rowNumbers(b, shapeOf(first), batch, rows, elementTypeOf(old)) * step + first;
  }

  Value buildConstant(Value old, DenseElementsAttr elements, const BatchDims &wanted) {
    Shape shape = resized(old, wanted);
    if (elements.empty())
      return b.full(shape, elementTypeOf(old), 0);
    if (elements.isSplat())
      return b.constant(elements.resizeSplat(elements.getType().clone(shape)));
    BatchDim batch = *wanted.begin();
    int64_t stride = rowMajorStrides(shapeOf(old))[batch.dim] * batch.inner;
    auto rowAt = [&](int64_t row) {
      return rearrange(elements.getType().clone({elements.size() / oldRows / stride, stride}),
                       elements, [&](ArrayRef<int64_t> index) {
                         return ElementSource{0,
                                              (((index[0] * oldRows) + row) * stride) + index[1]};
                       });
    };
    if (wanted.size() == 1) {
      DenseElementsAttr first = rowAt(0);
      if (llvm::all_of(dimRange(1, oldRows), [&](int64_t row) { return rowAt(row) == first; }))
        return repeated(first, old, batch);
      if (!isFloat(old) && !elementTypeOf(old).isInteger(1))
        if (std::optional<Progression> progression = progressionOf(elements, batch))
          return buildProgression(old, *progression, batch);
    }
    refuse("uses a constant that differs from row to row");
  }

  /// A constant index into the batch must take each row to itself, as `x[arange(rows), i]` does.
  /// That ties the batch in the table to one in the values, whichever of them is known.
  Results buildIndexing(Operation *op, const Indexing &indexing, const BatchDims &wanted) {
    Value table = op->getOperand(0);
    BatchDims inTable = batchOf(table), inValues;
    (indexing.isScatter ? inTable : inValues).insert(wanted.begin(), wanted.end());
    for (Value operand : op->getOperands().drop_front())
      inValues.insert(batchOf(operand).begin(), batchOf(operand).end());
    for (auto [dim, inner] : inTable)
      if (indexing.dims[dim] >= 0)
        inValues.insert({indexing.dims[dim], inner});

    DenseMap<Value, std::pair<Progression, BatchDim>> rowIndices;
    for (auto [index, dim] : llvm::zip(indexing.indices, indexing.indexed)) {
      auto known = llvm::find_if(inTable, [&](BatchDim batch) { return batch.dim == dim; });
      bool isBatch = known != inTable.end();
      int64_t size = shapeOf(table)[dim];
      if (isBatch && size != oldRows * known->inner)
        refuse("indexes a dimension that interleaves the batch with another");
      DenseElementsAttr elements = batchOf(index).empty() ? evaluate(index) : DenseElementsAttr();
      if (auto found = elements ? findRowIndex(elements, size) : std::nullopt;
          found && (isBatch || inValues.contains(found->second))) {
        inTable.insert({dim, size / oldRows});
        inValues.insert(found->second);
        rowIndices[index] = *found;
      } else if (isBatch && (elements || inValues.empty())) {
        refuse("picks some rows of the batch");
      }
    }
    for (auto [dim, followed] : llvm::enumerate(indexing.dims))
      for (BatchDim batch : inValues)
        if (batch.dim == followed)
          inTable.insert({static_cast<int64_t>(dim), batch.inner});

    SmallVector<Value> operands{get(table, inTable)};
    for (Value operand : op->getOperands().drop_front()) {
      auto found = rowIndices.find(operand);
      operands.push_back(found != rowIndices.end() && inValues.size() == 1
                             ? buildProgression(operand, found->second.first, found->second.second)
                             : get(operand, inValues));
    }
    Results made = remakeOn(op, operands, indexing.isScatter ? inTable : inValues);
    if (!rowIndices.empty())
      for (BatchDim batch : made.front().batch)
        made.front().value = tieToBatch(b, made.front().value, batch, input);
    return made;
  }

  /// The dimension along which the indices step through the rows of an axis of `size`.
  std::optional<std::pair<Progression, BatchDim>> findRowIndex(DenseElementsAttr indices,
                                                               int64_t size) const {
    if (size % oldRows != 0 || indices.empty() || indices.isSplat())
      return std::nullopt;
    for (auto [dim, count] : llvm::enumerate(indices.getType().getShape())) {
      BatchDim batch{static_cast<int64_t>(dim), count / oldRows};
      std::optional<Progression> found =
          count % oldRows == 0 ? progressionOf(indices, batch) : std::nullopt;
      if (found && llvm::all_of(found->step, [&](int64_t step) { return step == size / oldRows; }))
        return std::pair(*found, batch);
    }
    return std::nullopt;
  }

  /// A weighted mean divides by the sum of its weights, which may be a constant of the batch's
  /// shape.
  void recount(arith::DivFOp op) {
    auto total = op.getLhs().getDefiningOp<ReduceOp>();
    auto count = op.getRhs().getDefiningOp<ReduceOp>();
    if (!total || !count || !sums.contains(total) || !batchOf(count.getInput()).empty() ||
        shapeOf(count.getInput()) != shapeOf(total.getInput()) ||
        count.getDims() != total.getDims())
      return;
    b.setLoc(op.getLoc());
    BatchDims batch = batchOf(total.getInput());
    Value weights = get(count.getInput(), batch);
    for (BatchDim one : batch)
      weights = tieToBatch(b, weights, one, input);
    built[count] = remakeOn(count, weights, BatchDims(batchOf(total))).front();
  }

  /// `total / x.shape[0]` is exported with the batch size as a plain number.
  void warnOfFixedCount(Operation *op) {
    if (!isElementwise(op) && !isa<ReshapeOp>(op))
      return;
    if (llvm::none_of(op->getOperands(), [&](Value x) { return sums.contains(x); }))
      return;
    double divisor = 0;
    if (isa<arith::DivFOp>(op))
      divisor = splatOf(op->getOperand(1)).value_or(0);
    else if (auto scaled = withConstant<arith::MulFOp>(op->getResult(0)))
      divisor = 1 / scaled->second;
    double multiple = std::abs(divisor) / static_cast<double>(oldRows);
    if (multiple > 0.5 && std::abs(multiple - std::round(multiple)) < 1e-6 * multiple)
      emitWarning(op->getLoc()) << "a sum over the batch is divided by the constant "
                                << std::llround(divisor) << ", which stays as it is; if that came "
                                << "from the batch size, export with a dynamic first dimension";
    else if (!isa<arith::DivFOp>(op))
      sums.insert(op->getResult(0));
  }

  Builder &b;
  Value input;
  int64_t oldRows, rows;
  Evaluator evaluate;
  DenseMap<Value, Built> built;
  std::map<std::pair<void *, BatchDims>, Value> stretched;
  /// Sums over the batch that have not been divided yet.
  DenseSet<Value> sums;
  int depth = 0;
};

} // namespace

void fromSeveralRows(Builder &b, Block &old, ValueRange inputs) {
  Rebatcher rebatcher(b, old, inputs);
  for (Operation &op : old)
    rebatcher.visit(&op);
}

} // namespace acc::rebatch
