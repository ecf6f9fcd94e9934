#include "../Rewriting.h"

#include "acc/IR/CostModel.h"
#include "acc/IR/Derived.h"
#include "acc/IR/Offload.h"

#include <deque>

namespace acc {

#define GEN_PASS_DEF_OFFLOAD
#include "acc/Passes/Passes.h.inc"

namespace {

/// What the copies under way in one direction may hold, besides their largest tensor.
constexpr int64_t offloadedBytesPerBudget = 32, largestBudget = 512 << 20;
/// A copy gets this many times its estimate, since a late one stalls the step.
constexpr double caution = 2;
/// An uploaded tensor stays for a next use that is at most this many library calls away.
constexpr int64_t mostCallsKept = 2;

void awaitBefore(Operation *copy, Operation *place) {
  OpBuilder b(place);
  auto await = AwaitOp::create(b, copy->getLoc(), copy->getResult(0));
  copy->getResult(0).replaceAllUsesExcept(await, await);
}

bool isNarrowWeight(StateOp state) {
  return state.getKind() == StateKind::Frozen && byteSize(state.getType().getElementType()) == 2;
}

bool overflows(const std::deque<Operation *> &copies, int64_t budget) {
  int64_t total = 0;
  int64_t largest = 0;
  for (Operation *copy : copies) {
    total += bytesOf(copy->getResult(0));
    largest = std::max(largest, bytesOf(copy->getResult(0)));
  }
  return total - largest > budget;
}

/// Replaces the reads of offloaded state by uploads just before their uses. What only casts or
/// rearranges such state, or a narrow weight, is made again there too, or it would keep a whole
/// copy of the model on the device.
class Uploader {
public:
  explicit Uploader(const SymbolTable &symbols) : symbols(symbols) {}

  void run(func::FuncOp function) {
    SmallVector<Operation *> ops;
    function.getBody().walk<WalkOrder::PreOrder>([&](Operation *op) {
      ops.push_back(op);
      return isa<FusionOp, ScanOp>(op) ? WalkResult::skip() : WalkResult::advance();
    });
    for (Operation *op : ops) {
      calls += isa<LibraryCall>(op) ? 1 : 0;
      if (isStreamed(op))
        streamed.insert(op);
      else
        for (OpOperand &use : op->getOpOperands())
          use.set(atHand(use.get(), op));
    }
    eraseDeadOps(function);
  }

private:
  struct Copy {
    Operation *op = nullptr;
    int64_t lastUse = 0;
  };

  bool isStreamed(Operation *op) const {
    if (auto read = dyn_cast<ReadOp>(op))
      return isOffloaded(symbols.lookup(read.getState())) ||
             isNarrowWeight(symbols.lookup<StateOp>(read.getState()));
    auto fusion = dyn_cast<FusionOp>(op);
    if (fusion ? !fusion.getBody()->getOps<ReduceOp>().empty() ||
                     llvm::any_of(op->getResults(), AssembleOp::of)
               : !isa<ViewOp>(op))
      return false;
    auto streams = [&](Value x) { return streamed.contains(x.getDefiningOp()); };
    return llvm::any_of(op->getOperands(), streams) &&
           llvm::all_of(op->getOperands(), [&](Value x) { return streams(x) || countOf(x) == 1; });
  }

  Value atHand(Value value, Operation *user) {
    Operation *op = value.getDefiningOp();
    if (!streamed.contains(op))
      return value;
    Copy copy = copies.lookup(op);
    if (!copy.op || copy.op->getBlock() != user->getBlock() || calls - copy.lastUse > mostCallsKept)
      copy.op = remake(op, user);
    copies[op] = {copy.op, calls};
    return copy.op->getResult(cast<OpResult>(value).getResultNumber());
  }

  Operation *remake(Operation *op, Operation *user) {
    OpBuilder b(user);
    if (auto read = dyn_cast<ReadOp>(op)) {
      if (!isOffloaded(symbols.lookup(read.getState())))
        return op;
      Location location = NameLoc::get(read.getStateAttr().getAttr());
      return AwaitOp::create(b, location,
                             UploadOp::create(b, location, read.getType(), read.getStateAttr()));
    }
    IRMapping operands;
    for (Value operand : op->getOperands())
      operands.map(operand, atHand(operand, user));
    return b.clone(*op, operands);
  }

  const SymbolTable &symbols;
  DenseSet<Operation *> streamed;
  DenseMap<Operation *, Copy> copies;
  int64_t calls = 0;
};

/// Starts each upload early enough to arrive in time, as far as the budget allows.
void prefetch(Block &block, int64_t budget, const CostModel &costs) {
  SmallVector<Operation *> uploads, others;
  // When each of the others begins, if nothing waits.
  SmallVector<double> times{0};
  DenseMap<Operation *, size_t> awaitedAt;
  for (Operation &op : block) {
    if (isa<UploadOp>(op)) {
      uploads.push_back(&op);
      awaitedAt[&op] = others.size();
    } else {
      others.push_back(&op);
      times.push_back(times.back() + costs.computeSeconds(&op));
    }
  }
  DenseMap<Operation *, double> deadlines;
  double linkNeeded = times.back();
  for (Operation *upload : llvm::reverse(uploads))
    deadlines[upload] = linkNeeded =
        std::min(linkNeeded, times[awaitedAt[upload]]) - caution * costs.transferSeconds(upload);

  std::deque<Operation *> waiting;
  size_t start = 0;
  for (Operation *upload : uploads) {
    for (waiting.push_back(upload); overflows(waiting, budget); waiting.pop_front())
      start = std::max(start, awaitedAt[waiting.front()] + 1);
    while (start < awaitedAt[upload] && times[start + 1] <= deadlines[upload])
      ++start;
    upload->moveBefore(others[start]);
  }
}

/// The narrow copies of weights are put together at the function's end. This moves that work up to
/// the updates that it needs, so that their results can leave.
void finishEarly(Value value, const DenseSet<Operation *> &updates) {
  Operation *op = value.getDefiningOp();
  if (!isa_and_nonnull<ViewOp, AssembleOp, FusionOp>(op) || updates.contains(op))
    return;
  Operation *last = nullptr;
  for (Value operand : op->getOperands()) {
    finishEarly(operand, updates);
    Operation *source = operand.getDefiningOp();
    if (source && (!last || last->isBeforeInBlock(source)))
      last = source;
  }
  if (last)
    op->moveAfter(last);
}

void finishCastsEarly(func::FuncOp function, const SymbolTable &symbols) {
  DenseSet<Operation *> updates;
  SmallVector<Value> casts;
  for (WriteOp write : function.getOps<WriteOp>()) {
    if (symbols.lookup(write.getState())->hasAttr(derivedAttrName))
      casts.push_back(write.getValue());
    else
      updates.insert(write.getValue().getDefiningOp());
  }
  if (!updates.empty())
    for (Value cast : casts)
      finishEarly(cast, updates);
}

/// A download starts once its value exists and the old one has been uploaded for the last time.
void download(func::FuncOp function, const SymbolTable &symbols, int64_t budget) {
  Block &block = function.front();
  DenseMap<StringRef, Operation *> lastUploads;
  function.walk([&](UploadOp upload) {
    lastUploads[upload.getState()] = block.findAncestorOpInBlock(**upload->user_begin());
  });
  for (WriteOp write : collect<WriteOp>(function)) {
    if (!isOffloaded(symbols.lookup(write.getState())))
      continue;
    Operation *ready = &block.front();
    for (Operation *op : {write.getValue().getDefiningOp(), lastUploads.lookup(write.getState())})
      if (op && ready->isBeforeInBlock(op))
        ready = op;
    OpBuilder b(ready->getNextNode());
    DownloadOp::create(b, NameLoc::get(write.getStateAttr().getAttr()), write.getStateAttr(),
                       write.getValue());
    write.erase();
  }

  std::deque<Operation *> leaving;
  for (DownloadOp started : collect<DownloadOp>(function))
    for (leaving.push_back(started); overflows(leaving, budget); leaving.pop_front())
      awaitBefore(leaving.front(), started->getNextNode());
  for (Operation *started : leaving)
    awaitBefore(started, block.getTerminator());
}

struct Offload : impl::OffloadBase<Offload> {
  using Base::Base;

  /// Scalars stay, and so do an evaluation's totals.
  bool isChosen(StateOp state) const {
    bool isOptimizers = state.getKind() == StateKind::Moment && !isLocal(state);
    bool isWeight = holdsWeights(state) || state->hasAttr(derivedAttrName);
    return what != "none" && state.getType().getNumElements() > 1 &&
           (isWeight ? what == "params" : isOptimizers);
  }

  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    int64_t bytes = 0;
    for (StateOp state : getOperation().getOps<StateOp>()) {
      if (isChosen(state))
        state->setAttr(attr::offloaded, UnitAttr::get(&getContext()));
      RankedTensorType type = localType(state);
      bytes += isOffloaded(state) ? type.getNumElements() * byteSize(type.getElementType()) : 0;
    }
    if (bytes == 0 && llvm::none_of(getOperation().getOps<StateOp>(), isNarrowWeight))
      return;
    int64_t budget = std::min(bytes / offloadedBytesPerBudget, largestBudget);
    SymbolTable symbols(getOperation());
    finishCastsEarly(function, symbols);
    Uploader(symbols).run(function);
    download(function, symbols, budget);
    CostModel costs(getOperation(), StringRef(hardware));
    prefetch(function.front(), budget, costs);
    for (LoopOp loop : collect<LoopOp>(function))
      prefetch(*loop.getBody(), budget, costs);
  }
};

} // namespace
} // namespace acc
