#include "Sharding.h"

#include "acc/IR/Script.h"
#include "acc/IR/Training.h"

namespace acc {

#define GEN_PASS_DEF_ACCUMULATE
#include "acc/Passes/Passes.h.inc"

namespace {

bool isBatch(Value value) {
  auto input = dyn_cast<BlockArgument>(value);
  return input && !cast<func::FuncOp>(input.getOwner()->getParentOp())
                       .getArgAttr(input.getArgNumber(), attr::whole);
}

/// The write of a value that a script keeps, if that is all that becomes of the gathered rows.
WriteOp keeperOf(AllGatherOp gather, SymbolTable &symbols) {
  Operation *user = gather->hasOneUse() ? *gather->user_begin() : nullptr;
  if (auto slice = dyn_cast_or_null<SliceOp>(user); slice && slice->hasOneUse()) {
    // Only the cut that drops the padding.
    bool keepsFirstRows = llvm::all_of(slice.getStarts(), [](int64_t x) { return x == 0; }) &&
                          llvm::all_of(slice.getSteps(), [](int64_t x) { return x == 1; }) &&
                          shapeOf(slice).drop_front() == shapeOf(gather).drop_front();
    user = keepsFirstRows ? *slice->user_begin() : nullptr;
  }
  auto write = dyn_cast_or_null<WriteOp>(user);
  return write && symbols.lookup(write.getState())->hasAttr(attr::followsValue) ? write : nullptr;
}

/// To gather the rows of all micro-batches, each adds its own to a total of zeros.
void gatherAsTotal(AllGatherOp gather, int64_t count, SymbolTable &symbols) {
  Builder b(gather);
  Value part = gather.getInput();
  Type element = elementTypeOf(part);
  Shape shape{count};
  llvm::append_range(shape, shapeOf(part));
  Expr isOwn = equal(b.iota(count, 0), b.scalar(positionName(microAxis), b.getI64Type()));
  part = b.convert(part, isFloat(part) ? wideFloatOf(part) : b.getI64Type());
  Value placed = b.select(b.broadcast(isOwn, shape, 0), b.broadcastTo(part, shape), 0.0);
  Value total = AllReduceOp::create(b, placed.getType(), Reduction::Sum, placed, microAxis);
  total = b.convert(total, element);
  // Kept by micro-batch, the rows can stay on the devices that computed them.
  if (WriteOp write = keeperOf(gather, symbols)) {
    symbols.lookup<StateOp>(write.getState()).setType(cast<RankedTensorType>(total.getType()));
    write.getValueMutable().set(total);
  }
  gather.replaceAllUsesWith(Value(b.reshape(total, shapeOf(gather))));
  gather.erase();
}

bool isPosition(Operation *op) {
  auto scalar = dyn_cast<ScalarOp>(op);
  return scalar && scalar.getName() == positionName(microAxis);
}

/// Adds what a scan's body makes of the values in the set, in any turn.
void spreadThrough(ScanOp scan, DenseSet<Value> &varying) {
  auto varies = [&](Value x) { return varying.contains(x); };
  auto pass = [&](ValueRange from, ValueRange to) {
    for (auto [source, target] : llvm::zip(from, to))
      if (varies(source))
        varying.insert(target);
  };
  pass(scan.getOperands(), scan.getBody()->getArguments());
  for (size_t before = 0; std::exchange(before, varying.size()) != varying.size();) {
    for (Operation &op : *scan.getBody())
      if (llvm::any_of(op.getOperands(), varies))
        varying.insert_range(op.getResults());
    pass(scan.getNextCarried(), scan.getCarried());
  }
  pass(scan.getBody()->getTerminator()->getOperands(), scan.getResults());
}

/// Some of a scan's results, such as its counter, may be the same for all micro-batches. They come
/// from a copy that reads no batch, and so can be used after the loop.
void separateInvariantResults(func::FuncOp function) {
  DenseSet<Value> varying(llvm::from_range,
                          llvm::make_filter_range(function.getArguments(), isBatch));
  auto varies = [&](Value x) { return varying.contains(x); };
  for (Operation &op : function.front()) {
    if (isa<AllReduceOp>(op) || (!isPosition(&op) && llvm::none_of(op.getOperands(), varies)))
      continue;
    auto scan = dyn_cast<ScanOp>(op);
    if (!scan) {
      varying.insert_range(op.getResults());
      continue;
    }
    spreadThrough(scan, varying);
    Builder b(scan);
    IRMapping blind;
    for (Value operand : llvm::make_filter_range(op.getOperands(), varies))
      blind.map(operand, Value(b.fullLike(operand, 0)));
    for (auto [result, copy] : llvm::zip(op.getResults(), b.clone(op, blind)->getResults()))
      if (!varies(result))
        result.replaceAllUsesWith(copy);
  }
  eraseDeadOps(function);
}

/// Turns a function that was partitioned along the micro-batch axis into loops.
class LoopFormer {
public:
  LoopFormer(func::FuncOp function, int64_t count, bool isAskedFor)
      : function(function), count(count), isAskedFor(isAskedFor), symbols(function->getParentOp()),
        ops(llvm::to_vector(llvm::make_pointer_range(function.front()))) {}

  LogicalResult run() {
    for (Operation *op : ops)
      if (auto scatter = dyn_cast<ReduceScatterOp>(op))
        return refuse(scatter, "mixes the samples of a batch");
    findVarying();
    SmallVector<SmallVector<AllReduceOp>> loops = assignTotalsToLoops();
    for (const SmallVector<AllReduceOp> &totals : ArrayRef(loops).drop_back())
      for (AllReduceOp total : totals)
        if (failed(checkEarlyTotal(total)))
          return failure();

    SmallVector<BlockArgument> batches = llvm::filter_to_vector(function.getArguments(), isBatch);
    for (BlockArgument input : batches) {
      Shape shape(shapeOf(input));
      shape.insert(shape.begin(), count);
      input.setType(cast<ShapedType>(input.getType()).clone(shape));
      function.removeArgAttr(input.getArgNumber(), attr::splits);
    }
    Builder b(ops.front());
    start = b.integer(0).getDefiningOp();
    for (const SmallVector<AllReduceOp> &totals : loops)
      formLoop(totals);
    refreshType(function);
    eraseDeadOps(function);
    return success();
  }

private:
  LogicalResult refuse(Operation *op, StringRef reason) {
    return emitError(op->getLoc())
           << "this op " << reason
           << (isAskedFor
                   ? ", so micro-batches would change the result; compile without --grad-accum"
                   : "");
  }

  /// A count of the model's choices, as in a mixture's balancing loss, has no gradient. So one more
  /// forward pass finds it exactly, if the user wants micro-batches that much.
  LogicalResult checkEarlyTotal(AllReduceOp total) {
    auto needsParameters = [&](bool throughChoices) {
      return llvm::any_of(ancestorsOf(total, throughChoices),
                          [&](Operation *op) { return readsParameter(op); });
    };
    if (!needsParameters(/*throughChoices=*/true))
      return success();
    if (!isAskedFor || needsParameters(/*throughChoices=*/false))
      return refuse(total, "needs the whole batch before it can go on");
    if (!std::exchange(repeatsForward, true))
      emitRemark(total.getLoc()) << "this counts over the whole batch, so with micro-batches the "
                                    "forward pass runs once more";
    return success();
  }

  bool readsParameter(Operation *op) {
    auto read = dyn_cast<ReadOp>(op);
    return read && symbols.lookup<StateOp>(read.getState()).getKind() == StateKind::Parameter;
  }

  void findVarying() {
    auto varies = [&](Value x) { return isBatch(x) || varying.contains(x.getDefiningOp()); };
    for (Operation *op : ops)
      if (isPosition(op) || (!isa<AllReduceOp>(op) && llvm::any_of(op->getOperands(), varies)))
        varying.insert(op);
  }

  /// A total that a later loop needs is summed as early as it can be, and the rest in the last
  /// loop.
  SmallVector<SmallVector<AllReduceOp>> assignTotalsToLoops() {
    DenseMap<Operation *, size_t> loopsBefore;
    size_t loopCount = 1;
    for (Operation *op : ops) {
      size_t before = 0;
      for (Value operand : op->getOperands())
        before = std::max(before, loopsBefore.lookup(operand.getDefiningOp()));
      loopsBefore[op] = before + (isa<AllReduceOp>(op) ? 1 : 0);
      loopCount = std::max(loopCount, loopsBefore[op]);
    }
    DenseSet<Operation *> feedsLoop;
    for (Operation *op : llvm::reverse(ops))
      if (llvm::any_of(op->getUsers(), [&](Operation *user) {
            return varying.contains(user) || feedsLoop.contains(user) || isa<AllReduceOp>(user);
          }))
        feedsLoop.insert(op);
    SmallVector<SmallVector<AllReduceOp>> loops(loopCount);
    for (Operation *op : ops)
      if (auto total = dyn_cast<AllReduceOp>(op))
        loops[feedsLoop.contains(op) ? loopsBefore[op] - 1 : loopCount - 1].push_back(total);
    return loops;
  }

  /// The totals, and all that they are computed from.
  static DenseSet<Operation *> ancestorsOf(ArrayRef<AllReduceOp> totals,
                                           bool throughChoices = true) {
    SmallVector<Operation *> pending(totals.begin(), totals.end());
    DenseSet<Operation *> found;
    while (!pending.empty())
      if (Operation *op = pending.pop_back_val(); op && found.insert(op).second)
        for (Value operand : op->getOperands())
          if (throughChoices || isFloat(operand))
            pending.push_back(operand.getDefiningOp());
    return found;
  }

  /// Loops go at the start of the function, each after the unvarying values that it needs.
  void formLoop(ArrayRef<AllReduceOp> totals) {
    DenseSet<Operation *> needed = ancestorsOf(totals);
    for (Operation *op : ops)
      if (needed.contains(op) && !varying.contains(op) && !isa<AllReduceOp>(op) &&
          hoisted.insert(op).second)
        op->moveBefore(start);

    Builder b(start);
    SmallVector<Value> inits{b.integer(0)};
    for (AllReduceOp total : totals)
      inits.push_back(b.identity(total.getKind(), shapeOf(total), elementTypeOf(total)));
    b.setLoc(NameLoc::get(b.getStringAttr("micro-batches")));
    auto loop = LoopOp::create(b, ValueRange(inits).getTypes(), count, inits);
    Block *body = b.createBlock(&loop.getRegion(), {}, loop.getResultTypes(),
                                SmallVector<Location>(inits.size(), b.getLoc()));
    SmallVector<Value> yielded(body->getArguments());
    Value index = yielded.front();
    IRMapping inLoop;
    for (Value input : llvm::make_filter_range(function.getArguments(), isBatch))
      inLoop.map(input, Value(b.take(input, index, 0)));
    const AllReduceOp *next = totals.begin();
    for (Operation *op : ops) {
      b.setLoc(op->getLoc());
      if (next != totals.end() && *next == op) {
        AllReduceOp total = *next++;
        Value &running = yielded[next - totals.begin()];
        running = b.combine(total.getKind(), running, inLoop.lookupOrDefault(total.getInput()));
      } else if (isPosition(op)) {
        inLoop.map(op->getResult(0), index);
      } else if (needed.contains(op) && varying.contains(op)) {
        b.clone(*op, inLoop);
      }
    }
    yielded.front() = b(index) + 1.0;
    YieldOp::create(b, yielded);
    for (auto [total, result] : llvm::zip(totals, loop.getResults().drop_front()))
      total->getResult(0).replaceAllUsesWith(result);
  }

  func::FuncOp function;
  int64_t count;
  bool isAskedFor, repeatsForward = false;
  SymbolTable symbols;
  SmallVector<Operation *> ops;
  DenseSet<Operation *> varying, hoisted;
  /// Marks where the ops that follow all loops begin.
  Operation *start = nullptr;
};

struct Accumulate : impl::AccumulateBase<Accumulate> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    if (count > 1 && llvm::any_of(function.getArguments(), isBatch) && failed(split(function)))
      return signalPassFailure();
    SmallVector<PerMicroBatchOp> markers = collect<PerMicroBatchOp>(function);
    if (count > 1 && !markers.empty() && exact) {
      emitError(markers.front().getLoc()) << "BatchNorm takes its statistics from the whole batch";
      return signalPassFailure();
    }
    if (count > 1 && !markers.empty()) {
      getOperation()->setAttr(attr::microStatistics, UnitAttr::get(&getContext()));
      emitWarning(markers.front().getLoc())
          << "with --grad-accum, BatchNorm uses the statistics of each micro-batch, so the result "
             "differs from that of one whole batch";
    }
    for (PerMicroBatchOp marker : markers) {
      marker.replaceAllUsesWith(marker.getInput());
      marker.erase();
    }
  }

  LogicalResult split(func::FuncOp function) {
    OpBuilder b(function);
    StringAttr axis = b.getStringAttr(microAxis);
    splitInputs(function, axis, 0, count);
    propagateShardings(function, axis);
    partition(function, axis, count);
    SymbolTable symbols(getOperation());
    for (AllGatherOp gather : collect<AllGatherOp>(function))
      gatherAsTotal(gather, count, symbols);
    separateInvariantResults(function);
    function->setAttr(attr::microBatches, b.getI64IntegerAttr(count));
    Value batch = *llvm::find_if(function.getArguments(), isBatch);
    function->setAttr(attr::microRows, b.getI64IntegerAttr(shapeOf(batch)[0]));
    return LoopFormer(function, count, !exact).run();
  }
};

} // namespace
} // namespace acc
