#include "Sizes.h"

#include "acc/IR/CostModel.h"
#include "acc/IR/Stages.h"

#include <deque>
#include <set>

namespace acc {

#define GEN_PASS_DEF_SCHEDULE
#include "acc/Passes/Passes.h.inc"

namespace {

/// Overlap may hold this share of the step's memory for gathers, and as much for reductions.
constexpr int64_t peakBytesPerBudget = 32;
/// Transfers get this many times their estimate, since a late one stalls the step.
constexpr double caution = 2;

SmallVector<Operation *> opsOf(Block &block) {
  return llvm::to_vector(llvm::make_pointer_range(block));
}

/// The buffers that overlap keeps alive, oldest first. The largest is exempt from the budget, so
/// that no tensor is too large to overlap.
class Window {
public:
  explicit Window(int64_t budget) : budget(budget) {}

  void push(Operation *collective) {
    held.push_back(collective);
    sizes.insert(wholeBytes(collective));
    total += wholeBytes(collective);
  }
  Operation *pop() {
    Operation *collective = held.front();
    held.pop_front();
    sizes.erase(sizes.find(wholeBytes(collective)));
    total -= wholeBytes(collective);
    return collective;
  }
  Operation *oldest() const { return held.empty() ? nullptr : held.front(); }
  bool overflows() const { return !held.empty() && total - *sizes.rbegin() > budget; }

private:
  int64_t budget, total = 0;
  std::deque<Operation *> held;
  std::multiset<int64_t> sizes;
};

AwaitOp awaitBefore(Operation *collective, Operation *place) {
  Builder b(place);
  auto await = AwaitOp::create(b, collective->getLoc(), collective->getResult(0));
  collective->getResult(0).replaceAllUsesExcept(await, await);
  return await;
}

//===--- Gathers ------------------------------------------------------------------------------===//

/// Whether the op computes from nothing but what is there when its block begins.
bool needsNoEarlierWork(Operation *op) {
  return llvm::all_of(op->getOperands(), [&](Value operand) {
    Operation *source = operand.getDefiningOp();
    auto isAtHand = [&](Value x) {
      return x.getParentBlock() != op->getBlock() ||
             isa_and_nonnull<ReadOp, arith::ConstantOp>(x.getDefiningOp());
    };
    return isAtHand(operand) || (isa_and_nonnull<ViewOp>(source) && needsNoEarlierWork(source)) ||
           (isa_and_nonnull<FusionOp>(source) && llvm::all_of(source->getOperands(), isAtHand));
  });
}

/// For a gather of weights, how many others it gathers further, as when two axes divide them.
/// Nothing for any other op.
std::optional<int64_t> gathersBefore(Operation *op) {
  if (!isa_and_nonnull<AllGatherOp>(op))
    return std::nullopt;
  if (needsNoEarlierWork(op))
    return 0;
  Operation *source = op->getOperand(0).getDefiningOp();
  while (isa_and_nonnull<ViewOp, FusionOp>(source) && source->getNumOperands() == 1)
    source = source->getOperand(0).getDefiningOp();
  std::optional<int64_t> count = gathersBefore(source);
  return count ? std::optional(*count + 1) : count;
}

/// Starts each gather of weights early enough to arrive in time, as far as the budget allows, and
/// awaits it where it stood. It takes those that follow `depth` others, which move along.
void prefetchGathers(Block &block, int64_t depth, int64_t budget, const CostModel &costs) {
  SmallVector<Operation *> ops = opsOf(block);
  SmallVector<Operation *> gathers;
  // When each op begins, if nothing waits.
  SmallVector<double> times{0};
  DenseMap<Operation *, size_t> positions;
  for (auto [position, op] : llvm::enumerate(ops)) {
    positions[op] = position;
    times.push_back(times.back() + costs.computeSeconds(op));
    if (gathersBefore(op) == depth)
      gathers.push_back(op);
  }

  // All collectives share the link, so each must be done before the next has to start.
  DenseMap<Operation *, double> deadlines;
  double linkNeeded = times.back();
  for (Operation *op : llvm::reverse(ops))
    if (isCollective(op))
      deadlines[op] = linkNeeded =
          std::min(linkNeeded, times[positions[op]]) - caution * costs.transferSeconds(op);

  SmallVector<SmallVector<Operation *, 0>> startedBefore(ops.size());
  Window waiting(budget);
  size_t start = 0;
  for (Operation *gather : gathers) {
    for (waiting.push(gather); waiting.overflows();)
      start = std::max(start, positions[waiting.pop()]);
    while (start < positions[gather] && times[start + 1] <= deadlines[gather])
      ++start;
    startedBefore[start].push_back(gather);
  }

  DenseSet<Operation *> unplaced(ops.begin(), std::prev(ops.end()));
  auto place = [&](auto &self, Operation *op) -> void {
    if (!unplaced.erase(op))
      return;
    for (Value operand : op->getOperands())
      self(self, operand.getDefiningOp());
    op->moveBefore(ops.back());
  };
  DenseSet<Operation *> prefetched(gathers.begin(), gathers.end());
  for (auto [op, started] : llvm::zip(ops, startedBefore)) {
    for (Operation *gather : started)
      place(place, gather);
    place(place, op);
    if (prefetched.contains(op))
      awaitBefore(op, ops.back());
  }
}

//===--- Reductions ---------------------------------------------------------------------------===//

bool isReduction(Operation *op) { return isa<AllReduceOp, ReduceScatterOp>(op); }

/// Whether the op only makes a reduction's operand.
bool isPacking(Operation *op) {
  if (!isa<ViewOp, AssembleOp, FusionOp>(op) || !op->hasOneUse())
    return false;
  Operation *user = *op->user_begin();
  // One kernel packs. An earlier one does the work that the tensor is the result of.
  return isReduction(user) || (!(isa<FusionOp>(op) && isa<FusionOp>(user)) && isPacking(user));
}

/// Moves each reduction, with its packing, to just after the last op that it needs.
void startReductionsEarly(Block &block) {
  // A moved op takes the position of the one that it follows.
  DenseMap<Operation *, size_t> positions;
  SmallVector<Operation *> lastAt = opsOf(block);
  for (auto [position, op] : llvm::enumerate(opsOf(block))) {
    positions[op] = position;
    if (!isReduction(op) && !isPacking(op))
      continue;
    size_t ready = 0;
    for (Value operand : op->getOperands())
      ready = std::max(ready, positions.lookup(operand.getDefiningOp()));
    if (op != lastAt[ready])
      op->moveAfter(lastAt[ready]);
    lastAt[ready] = op;
    positions[op] = ready;
  }
}

/// Takes the last turn out of a loop whose totals are then reduced, so that each can leave as soon
/// as that turn completes it.
void peelLastTurn(LoopOp loop, const CostModel &costs) {
  // Otherwise it is not worth a program of twice the length.
  constexpr double leastShareHidden = 0.01;
  SetVector<Operation *> readers(loop->user_begin(), loop->user_end());
  double seconds = 0;
  int64_t reductions = 0;
  for (size_t index = 0; index < readers.size(); ++index) {
    Operation *reader = readers[index];
    if (isPacking(reader)) {
      readers.insert(*reader->user_begin());
    } else if (isReduction(reader) && countOf(reader->getResult(0)) > 1) {
      seconds += costs.transferSeconds(reader);
      ++reductions;
    }
  }
  if (loop.getCount() == 1 || reductions < 2 ||
      seconds < leastShareHidden * costs.computeSeconds(loop))
    return;

  auto uses = llvm::to_vector(llvm::make_pointer_range(loop->getUses()));
  OpBuilder b(loop->getNextNode());
  IRMapping lastTurn;
  lastTurn.map(loop.getBody()->getArguments(), loop.getResults());
  for (Operation &op : loop.getBody()->without_terminator())
    b.clone(op, lastTurn);
  for (OpOperand *use : uses)
    use->set(lastTurn.lookupOrDefault(
        loop.getBody()->getTerminator()->getOperand(cast<OpResult>(use->get()).getResultNumber())));
  loop.setCount(loop.getCount() - 1);
}

/// Keeps the block's order, but holds back the kernels that wait for a collective. They run when a
/// library call or another collective needs them, or to free the collective's buffer: once it
/// should be done, or when the budget is spent. An all-reduce works in place, and frees nothing.
class Overlapper {
public:
  Overlapper(Block &block, int64_t budget, const CostModel &costs)
      : block(block), costs(costs), window(budget) {}

  void run() {
    SmallVector<Operation *> ops = opsOf(block);
    end = ops.pop_back_val();
    unplaced.insert(ops.begin(), ops.end());
    for (Operation *op : ops)
      if (isCollective(op) && !llvm::any_of(op->getUsers(), llvm::IsaPred<AwaitOp>))
        unplaced.insert(awaits[op] = awaitBefore(op, end));
    for (Operation *op : ops) {
      if (isa<LoopOp>(op))
        retireAll();
      if (isa<LibraryCall, LoopOp, ScanOp>(op) || isCollective(op) || isReady(op))
        place(op);
      else
        heldBack.push_back(op);
      release();
      while (window.overflows() || (window.oldest() && arrivals[window.oldest()] <= now))
        retire(window.pop());
    }
    retireAll();
  }

private:
  bool isReady(Operation *op) const {
    return llvm::none_of(op->getOperands(),
                         [&](Value operand) { return unplaced.contains(operand.getDefiningOp()); });
  }

  void place(Operation *op) {
    if (!unplaced.erase(op))
      return;
    for (Value operand : op->getOperands())
      place(operand.getDefiningOp());
    op->moveBefore(end);
    now += costs.computeSeconds(op);
    if (isa<AwaitOp>(op)) {
      now = std::max(now, arrivals[op->getOperand(0).getDefiningOp()]);
      mayRelease = true;
    } else if (isCollective(op)) {
      arrivals[op] = linkFree = std::max(linkFree, now) + caution * costs.transferSeconds(op);
      if (!awaits.contains(op))
        return;
      started.push_back(op);
      if (!isa<AllReduceOp>(op))
        window.push(op);
    }
  }

  /// Places the ops that no longer wait.
  void release() {
    if (!std::exchange(mayRelease, false))
      return;
    for (Operation *op : heldBack)
      if (isReady(op))
        place(op);
    llvm::erase_if(heldBack, [&](Operation *op) { return !unplaced.contains(op); });
  }

  void retire(Operation *collective) {
    place(awaits[collective]);
    release();
  }

  void retireAll() {
    for (Operation *collective : std::exchange(started, {}))
      retire(collective);
  }

  Block &block;
  const CostModel &costs;
  Operation *end = nullptr;
  DenseSet<Operation *> unplaced;
  SmallVector<Operation *> heldBack, started;
  bool mayRelease = false;
  /// By collective, for those that had no await yet.
  DenseMap<Operation *, Operation *> awaits;
  Window window;
  /// Estimates, in seconds from the block's start.
  DenseMap<Operation *, double> arrivals;
  double now = 0, linkFree = 0;
};

//===--- Early results ------------------------------------------------------------------------===//

/// Moves what is left of their work to just after the last product that they need.
void finishEarlyResults(func::FuncOp function) {
  DenseSet<Value> needed(llvm::from_range, earlyResults(function));
  SmallVector<Operation *> left;
  for (Operation &op : llvm::reverse(function.front())) {
    if (llvm::none_of(op.getResults(), [&](Value x) { return needed.contains(x); }))
      continue;
    if (isa<LibraryCall, LoopOp, ScanOp>(op)) {
      for (Operation *later : left)
        later->moveAfter(&op);
      return;
    }
    needed.insert_range(op.getOperands());
    left.push_back(&op);
  }
}

struct Schedule : impl::ScheduleBase<Schedule> {
  using Base::Base;

  void runOnOperation() override {
    CostModel costs(getOperation(), StringRef(hardware));
    func::FuncOp function = mainFunction(getOperation());
    int64_t budget = estimatePeakBytes(function) / peakBytesPerBudget;
    SmallVector<Block *> blocks{&function.front()};
    for (LoopOp loop : collect<LoopOp>(function)) {
      // The other stages count on every turn.
      if (!loop->hasAttr(attr::timetable) && !loop->hasAttr(attr::task) &&
          llvm::none_of(llvm::make_pointer_range(*loop.getBody()), isTransfer))
        peelLastTurn(loop, costs);
      blocks.push_back(loop.getBody());
    }
    eraseDeadOps(function);
    for (Block *block : blocks) {
      startReductionsEarly(*block);
      for (int64_t depth : {2, 1, 0})
        prefetchGathers(*block, depth, budget, costs);
      Overlapper(*block, budget, costs).run();
    }
    finishEarlyResults(function);
  }
};

} // namespace
} // namespace acc
