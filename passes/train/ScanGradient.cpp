// The gradient of a scan is a scan the other way. The forward one keeps each turn's carried values
// and products, and the backward one computes the rest of the turn again.
//
// Only what the recurrence needs stays in the backward loop. The gradient of an invariant, such as
// a weight, is a sum over the turns, which becomes one large op after it.
#include "Backward.h"

#include "acc/IR/Scan.h"

namespace acc {

namespace {

/// Sums values of a scan's body over all turns.
class Totals {
public:
  /// The first `stacked` outputs are kept anyway.
  Totals(Builder &b, ScanOp &scan, size_t stacked)
      : b(b), scan(scan), stacked(llvm::from_range, scan.getOutputs().take_front(stacked)) {}

  Value of(Value value) {
    if (Value total = known.lookup(value))
      return total;
    Value total = ofOperands(value);
    if (!total && (stacked.contains(value) || llvm::is_contained(scan.getEntries(), value)))
      total = b.sum(stacksOf(scan, value).front(), 0);
    // The copy stays valid when the scan is replaced again.
    if (!total)
      total = ReshapeOp::create(b, value.getType(), runningTotalOf(scan, value));
    return known[value] = total;
  }

private:
  /// The total from one op after the scan, which leaves its body no sum over the batch. Null if
  /// there is no such way, or no need.
  Value ofOperands(Value value) {
    Operation *op = value.getDefiningOp();
    if (!op || op->getBlock() != scan.getBody() || stacked.contains(value))
      return {};
    if (auto dot = dyn_cast<DotOp>(op)) {
      SmallVector<Value> stacks = stacksOf(scan, op->getOperands());
      auto [lhs, rhs, result] = dot.getEinsum();
      return b.dot({'T' + lhs, 'T' + rhs, result}, stacks[0], stacks[1], elementTypeOf(value));
    }
    if (auto convolution = dyn_cast<ConvolutionOp>(op);
        convolution && convolution.getComputed() == ConvolutionPart::Filter)
      return remake(op, llvm::map_to_vector(stacksOf(scan, op->getOperands()),
                                            [&](Value stack) { return withinBatch(stack); }));
    if (auto scatter = dyn_cast<ScatterOp>(op)) {
      Value init = of(scatter.getInit());
      SmallVector<Value> stacks = stacksOf(scan, op->getOperands().drop_front());
      Dims dims = llvm::map_to_vector(scatter.getDims(),
                                      [](int64_t dim) { return dim < 0 ? dim : dim + 1; });
      return b.make<ScatterOp>(init, stacks.front(), ArrayRef(stacks).drop_front(), dims);
    }
    if (splatOf(value) == 0.0)
      return b.fullLike(value, 0);
    return ofLinearOp(op);
  }

  Value ofLinearOp(Operation *op) {
    std::optional<FactorRule> rule = factorsOf(op);
    auto isTerm = [&](OpOperand &use) {
      return llvm::is_contained(rule->linear, use.getOperandNumber());
    };
    if (!rule || rule->linear.empty() || !llvm::all_of(op->getOpOperands(), [&](OpOperand &use) {
          return isTerm(use) || splatOf(use.get());
        }))
      return {};
    SmallVector<Value> operands;
    for (OpOperand &use : op->getOpOperands())
      operands.push_back(isTerm(use) ? of(use.get())
                                     : b.clone(*use.get().getDefiningOp())->getResult(0));
    return remake(op, operands);
  }

  /// The batch stays outermost, so that it can still be split.
  Value withinBatch(Value stack) {
    ArrayRef<int64_t> shape = shapeOf(stack);
    return b.reshape(b.moveDim(stack, 0, 1), withSize(shape.drop_front(), 0, shape[0] * shape[1]));
  }

  Value remake(Operation *op, ValueRange operands) {
    return b.remake(op, operands, op->getResultTypes())->getResult(0);
  }

  Builder &b;
  ScanOp &scan;
  DenseSet<Value> stacked;
  DenseMap<Value, Value> known;
};

/// What the forward scan keeps of each turn.
SmallVector<Value> residualsOf(ScanOp scan) {
  SmallVector<Value> kept(scan.getCarried());
  for (Operation &op : *scan.getBody())
    if (isa<Costed>(op) && !isa<ScanOp>(op))
      llvm::append_range(kept, op.getResults());
  return kept;
}

/// A gradient may be a result of the scan itself, so the scan stays, and a copy takes its place.
SmallVector<Value> keepResiduals(ScanOp scan) {
  auto copy = cast<ScanOp>(OpBuilder(scan).clone(*scan));
  scan.replaceAllUsesWith(copy);
  return stacksOf(copy, residualsOf(copy));
}

} // namespace

LogicalResult BackwardSweep::passThroughScan(ScanOp scan) {
  auto numbersOf = [](ValueRange values, auto isChosen) {
    return llvm::filter_to_vector(llvm::seq(values.size()),
                                  [&](size_t number) { return isChosen(values[number]); });
  };
  auto isActive = [&](Value value) { return active.contains(value); };
  auto carried = numbersOf(scan.getCarried(), isActive);
  auto differentiated = numbersOf(scan.getEntries(), isActive);
  auto seeded = numbersOf(scan.getStacks(), [&](Value stack) { return gradientOf(stack); });
  SetVector<Value> invariants(llvm::from_range,
                              llvm::make_filter_range(scan.getInvariants(), isActive));

  SmallVector<Value> inits;
  for (size_t number : carried) {
    Value last = scan.getFinals()[number];
    inits.push_back(gradientOf(last) ? gradientOf(last) : b.fullLike(last, 0));
  }
  SmallVector<Value> sequences = keepResiduals(scan);
  size_t residuals = sequences.size();
  llvm::append_range(sequences, scan.getSequences());
  for (size_t number : seeded)
    sequences.push_back(gradientOf(scan.getStacks()[number]));

  Location location = b.getLoc();
  LogicalResult outcome = success();
  auto turn = [&](ValueRange ofNext, ValueRange entries) {
    IRMapping again;
    again.map(scan.getCarried(), entries.take_front(scan.getCarried().size()));
    again.map(scan.getEntries(), entries.slice(residuals, scan.getEntries().size()));
    again.map(scan.getCaptures(), scan.getInvariants());
    DenseSet<Value> activeInside;
    for (Value argument : llvm::make_filter_range(scan.getBody()->getArguments(), isActive))
      activeInside.insert(again.lookup(argument));
    SmallVector<Operation *> ops;
    for (Operation &op : scan.getBody()->without_terminator())
      spreadActivity(ops.emplace_back(b.clone(op, again)), activeInside);

    BackwardSweep sweep(b, activeInside);
    for (auto [number, g] : llvm::zip(carried, ofNext))
      sweep.add(again.lookup(scan.getNextCarried()[number]), g);
    for (auto [number, g] : llvm::zip(seeded, entries.take_back(seeded.size())))
      sweep.add(again.lookup(scan.getOutputs()[number]), g);
    outcome = sweep.run(ops);
    b.setLoc(location);

    SmallVector<Value> yielded;
    auto yieldGradient = [&](Value value) {
      yielded.push_back(sweep.gradientOf(value) ? sweep.gradientOf(value) : b.fullLike(value, 0));
    };
    for (size_t number : carried)
      yieldGradient(again.lookup(scan.getCarried()[number]));
    for (size_t number : differentiated)
      yieldGradient(again.lookup(scan.getEntries()[number]));
    llvm::for_each(invariants, yieldGradient);
    for (auto [residual, entry] :
         llvm::drop_begin(llvm::zip(residualsOf(scan), entries), scan.getCarried().size()))
      again.lookup(residual).replaceAllUsesWith(entry);
    return yielded;
  };
  ScanOp backward = buildScan(b, static_cast<int64_t>(scan.getCount()), inits, sequences,
                              !scan.getReverse(), turn);

  // These were yielded to find them again. Only a stack that a total reads will stay.
  SmallVector<Value> terms(backward.getOutputs().take_back(invariants.size()));
  Totals totals(b, backward, differentiated.size());
  auto ofInvariants = llvm::map_to_vector(terms, [&](Value term) { return totals.of(term); });
  for (auto [invariant, g] : llvm::zip(invariants, ofInvariants))
    add(invariant, g);
  for (auto [number, g] : llvm::zip(carried, backward.getFinals()))
    add(scan.getInits()[number], g);
  for (auto [number, g] : llvm::zip(differentiated, backward.getStacks()))
    add(scan.getSequences()[number], g);
  return outcome;
}

} // namespace acc
