#include "../Rewriting.h"
#include "BatchDim.h"

#include "acc/IR/Evaluate.h"

#include "acc/IR/Derived.h"

namespace acc {

#define GEN_PASS_DEF_MASKROWS
#include "acc/Passes/Passes.h.inc"

namespace {

class RowMasker {
public:
  /// One row needs no mask, but running totals still need to know where it is reduced.
  RowMasker(func::FuncOp function, int64_t rows, bool followsOneRow)
      : function(function), rows(rows) {
    Builder b(&function.front().front());
    validRows = b.scalar("valid_rows", b.getI64Type());
    oneRowShort.assume(validRows, makeIntegers(cast<ShapedType>(validRows.getType()), rows - 1));
    if (rows > 1 || followsOneRow)
      for (Value input : function.getArguments())
        note(input, {0, 1});
  }

  void run() {
    // A visit may replace its op by several, which are then visited in turn.
    for (Operation *done = validRows.getDefiningOp(); Operation *op = done->getNextNode();)
      if (visit(op))
        done = op;
    for (Operation *op : resolved)
      op->erase();
  }

  void markOutputs() {
    SmallVector<NamedValue> outputs = namedResults(function);
    for (NamedValue &output : outputs) {
      int64_t first = rankOf(output.value) > 0 ? shapeOf(output.value)[0] : 0;
      output.perRow =
          rows > 1 ? ArrayRef(batchDims.lookup(output.value)) == ArrayRef(BatchDim{0, first / rows})
                   : first == 1 && hasBatch(function);
    }
    setResults(function, outputs);
  }

  /// Computes the loss again, from running totals of the sums and counts that it was made of.
  void returnLossOfAllBatches() {
    OpOperand &loss = returnOf(function)->getOpOperand(0);
    Builder b(loss.getOwner());
    DenseMap<Value, Value> done;
    loss.set(overAllBatches(b, loss.get(), done));
  }

private:
  void note(Value value, BatchDim found) {
    if (!llvm::is_contained(batchDims[value], found))
      batchDims[value].push_back(found);
  }

  Value overAllBatches(Builder &b, Value value, DenseMap<Value, Value> &done) {
    Operation *op = value.getDefiningOp();
    if (!op || !batchDims.lookup(value).empty())
      return value;
    if (Value known = done.lookup(value))
      return known;
    if (value == validRows || batchReductions.contains(op))
      return done[value] = runningTotal(b, value, batchReductions.lookup_or(op, Reduction::Sum));
    auto operands = llvm::map_to_vector(
        op->getOperands(), [&](Value operand) { return overAllBatches(b, operand, done); });
    Operation *again = llvm::equal(operands, op->getOperands())
                           ? op
                           : b.remake(op, operands, op->getResultTypes());
    return done[value] = again->getResult(cast<OpResult>(value).getResultNumber());
  }

  Value runningTotal(Builder &b, Value part, Reduction kind) {
    OpBuilder outside(b.getContext());
    auto state =
        StateOp::create(outside, b.getLoc(), StateKind::Moment, "running_total", part.getType());
    state->setAttr(localAttrName, b.getUnitAttr());
    SymbolTable(function->getParentOp()).insert(state, function->getIterator());
    Expr isFirst = equal(b.scalar("step", b.getI64Type()), 1.0);
    Expr earlier = b.make<ReadOp>(part.getType(), state.getSymName());
    Expr total = b.select(isFirst, part, b.combine(kind, earlier, part));
    WriteOp::create(b, state.getSymName(), total);
    return total;
  }

  /// Returns false if it replaced the op by others that are still to be visited.
  bool visit(Operation *op) {
    if (auto extent = dyn_cast<ExtentOp>(op))
      resolve(op, realEntries(extent));
    else if (auto bound = dyn_cast<BoundOp>(op))
      resolve(op, tieToBatch(bound));
    else if (std::optional<FactorRule> rule = factorsOf(op))
      return follow(op, *rule);
    return true;
  }

  void resolve(Operation *op, Value value) {
    op->getResult(0).replaceAllUsesWith(value);
    resolved.push_back(op);
  }

  Value realEntries(ExtentOp op) {
    Builder b(op);
    int64_t others = shapeOf(op.getInput())[op.getDim()];
    Expr count = b.integer(1);
    for (BatchDim batch : batchDims.lookup(op.getInput())) {
      if (batch.dim == static_cast<int64_t>(op.getDim())) {
        count = b(validRows) * count;
        others /= rows;
      }
    }
    return count * b.integer(others);
  }

  /// What the extent would be for one row less shows whether the dimension is the batch.
  Value tieToBatch(BoundOp op) {
    auto dim = static_cast<int64_t>(op.getDim());
    int64_t size = shapeOf(op)[dim];
    DenseElementsAttr shorter = rows > 1 ? oneRowShort(op.getExtent()) : DenseElementsAttr();
    if (!shorter || integersOf(shorter).front() == size)
      return op.getInput();
    if (size % rows != 0 || integersOf(shorter).front() != size - size / rows) {
      giveUp(op, "makes a tensor whose size is no multiple of the batch's");
      return op.getInput();
    }
    // A copy keeps the tie from the input's other uses.
    Builder b(op);
    Value tied = ReshapeOp::create(b, op.getType(), op.getInput());
    for (BatchDim batch : batchDims.lookup(op.getInput()))
      note(tied, batch);
    if (llvm::none_of(batchDims[tied], [&](BatchDim batch) { return batch.dim == dim; }))
      note(tied, {dim, size / rows});
    return tied;
  }

  bool follow(Operation *op, const FactorRule &rule) {
    SmallVector<std::pair<int64_t, int64_t>> reduced;
    for (OpOperand &operand : op->getOpOperands()) {
      for (BatchDim batch : batchDims.lookup(operand.get())) {
        int64_t factor = rule.operands[operand.getOperandNumber()][batch.dim];
        if (auto reshape = dyn_cast<ReshapeOp>(op)) {
          followReshape(reshape, batch);
        } else if (factor == FactorRule::none) {
          if (auto composite = dyn_cast<Decomposable>(op)) {
            for (Value result : op->getResults())
              batchDims.erase(result);
            decompose(composite);
            return false;
          }
          followMovement(op, batch);
        } else if (!rule.factors[factor].reduction) {
          for (auto [result, dims] : llvm::zip(op->getResults(), rule.results))
            if (std::optional<int64_t> dim = dimOfFactor(dims, factor))
              note(result, {*dim, batch.inner});
        } else if (!llvm::is_contained(reduced, std::pair(factor, batch.inner))) {
          reduced.emplace_back(factor, batch.inner);
        }
      }
    }
    if (!reduced.empty() && !rule.accumulator)
      batchReductions[op] = *rule.factors[reduced.front().first].reduction;
    for (auto [factor, inner] : reduced)
      for (auto [operand, dims] : llvm::zip(op->getOpOperands(), rule.operands))
        if (std::optional<int64_t> dim = dimOfFactor(dims, factor))
          mask(operand, {*dim, inner}, *rule.factors[factor].reduction);
    return true;
  }

  void followReshape(ReshapeOp op, BatchDim batch) {
    if (std::optional<BatchDim> found = reshaped(batch, shapeOf(op.getInput()), shapeOf(op), rows))
      note(op, *found);
    else if (countOf(op) > 0)
      giveUp(op, "splits the batch among dimensions");
  }

  /// An op that moves elements along the batch may only move whole batches.
  void followMovement(Operation *op, BatchDim batch) {
    // A gather's indices come from the model, which keeps them within the real rows.
    if (isa<GatherOp>(op))
      return;
    if (isa<CumulateOp, SortOp>(op))
      return followInOrder(op, batch);
    if (isa<ScanOp>(op))
      return giveUp(op, "mixes the rows of the batch in a loop");
    Shape cuts{shapeOf(op->getResult(0))[batch.dim]};
    auto slice = dyn_cast<SliceOp>(op);
    if (slice)
      cuts.push_back(slice.getStarts()[batch.dim]);
    if (isa<ConcatOp>(op))
      for (Value part : op->getOperands())
        cuts.push_back(shapeOf(part)[batch.dim]);
    if ((isa<ConcatOp>(op) || (slice && slice.getSteps()[batch.dim] == 1)) &&
        llvm::all_of(cuts, [&](int64_t cut) { return cut % (rows * batch.inner) == 0; }))
      return note(op->getResult(0), batch);
    // The first row is always real.
    if (!slice || cuts[0] != 1 || cuts[1] != 0)
      giveUp(op, "moves rows within the batch");
  }

  /// The spare rows must add nothing to a running total, and come last in a sort.
  void followInOrder(Operation *op, BatchDim batch) {
    OpOperand &input = op->getOpOperand(0);
    auto sort = dyn_cast<SortOp>(op);
    if (sort && shapeOf(input.get())[batch.dim] != rows * batch.inner)
      return giveUp(op, "sorts a dimension that interleaves the batch with another");
    if (!sort)
      mask(input, batch, cast<CumulateOp>(op).getKind());
    else if (sort.getDescending() || !isFloat(input.get()))
      mask(input, batch, sort.getDescending() ? Reduction::Max : Reduction::Min);
    else
      fillSpareRows(input, batch, Builder(op).fullLike(input.get(), NAN));
    if (shapeOf(op->getResult(0)) == shapeOf(input.get()))
      note(op->getResult(0), batch);
  }

  void mask(OpOperand &operand, BatchDim batch, Reduction kind) {
    Value x = operand.get();
    fillSpareRows(operand, batch,
                  Builder(operand.getOwner()).identity(kind, shapeOf(x), elementTypeOf(x)));
  }

  void fillSpareRows(OpOperand &operand, BatchDim batch, Value fill) {
    Builder b(operand.getOwner());
    Value x = operand.get();
    int64_t size = shapeOf(x)[batch.dim];
    Expr isReal = b.iota(rows, 0) < validRows;
    isReal =
        b.reshape(b.broadcast(isReal, {size / rows / batch.inner, rows, batch.inner}, 1), size);
    isReal = b.broadcast(isReal, shapeOf(x), batch.dim);
    operand.set(b.select(isReal, x, fill));
  }

  void giveUp(Operation *op, StringRef reason) {
    if (!function->hasAttr(attr::whyNoShortBatch))
      function->setAttr(attr::whyNoShortBatch,
                        StringAttr::get(op->getContext(), sourceName(op->getLoc()) + " " + reason));
  }

  func::FuncOp function;
  int64_t rows;
  Value validRows;
  Evaluator oneRowShort;
  DenseMap<Value, SmallVector<BatchDim, 1>> batchDims;
  DenseMap<Operation *, Reduction> batchReductions;
  SmallVector<Operation *> resolved;
};

struct MaskRows : impl::MaskRowsBase<MaskRows> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    int64_t rows = hasBatch(function) ? shapeOf(function.getArgument(0)).front() : 1;
    function->setAttr(attr::rows, OpBuilder(function).getI64IntegerAttr(rows));
    RowMasker masker(function, rows, runningTotals);
    masker.run();
    if (runningTotals)
      masker.returnLossOfAllBatches();
    else if (function.getName() == "forward")
      masker.markOutputs();
  }
};

} // namespace
} // namespace acc
