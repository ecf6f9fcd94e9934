#include "../Rewriting.h"

#include <deque>

namespace acc {

#define GEN_PASS_DEF_SCHEDULE
#include "acc/Passes/Passes.h.inc"

namespace {

/// A collective overlaps this many library calls, unless it is needed sooner. Its buffers live that
/// long, which is what bounds it.
constexpr int64_t callsOverlapped = 2;

/// Moves `op` before `target`, with the views and casts of weights that it reads. `later` holds the
/// ops from the target on: asking the block would renumber it after every move.
bool hoist(Operation *op, Operation *target, DenseSet<Operation *> &later) {
  for (Value operand : op->getOperands()) {
    Operation *source = operand.getDefiningOp();
    if (!later.contains(source))
      continue;
    bool onlyPrepares = isa<ViewOp>(source) ||
                        (isa<FusionOp>(source) && llvm::all_of(source->getOperands(), [](Value x) {
                           return x.getDefiningOp<ReadOp>();
                         }));
    if (!onlyPrepares || !hoist(source, target, later))
      return false;
  }
  op->moveBefore(target);
  later.erase(op);
  return true;
}

/// Starts each gather before the library call ahead of it.
void prefetchGathers(Block &block) {
  Operation *lastCall = nullptr;
  DenseSet<Operation *> later;
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(block))) {
    if (isa<LibraryCall>(op)) {
      lastCall = op;
      later.clear();
    }
    later.insert(op);
    if (isa<AllGatherOp>(op) && lastCall)
      hoist(op, lastCall, later);
  }
}

/// Keeps the block's order, but holds back what waits for a collective until a library call needs
/// it or the collective has had its time.
class Overlapper {
public:
  explicit Overlapper(Block &block) : block(block) {}

  void run() {
    SmallVector<Operation *> ops = llvm::to_vector(llvm::make_pointer_range(block));
    end = ops.pop_back_val();
    for (Operation *op : ops) {
      unplaced.insert(op);
      if (isCollective(op)) {
        Builder b(end);
        auto await = AwaitOp::create(b, op->getLoc(), op->getResult(0));
        op->getResult(0).replaceAllUsesExcept(await, await);
        unplaced.insert(await);
      }
    }
    for (Operation *op : ops) {
      if (isa<LoopOp>(op))
        retireUpTo(INT64_MAX);
      if (isa<LibraryCall, LoopOp>(op) || isReady(op))
        place(op);
      else
        heldBack.push_back(op);
      if (isa<LibraryCall>(op))
        retireUpTo(++calls - callsOverlapped);
    }
    retireUpTo(INT64_MAX);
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
    if (isCollective(op))
      underWay.emplace_back(*op->user_begin(), calls);
  }

  /// Awaits the collectives started by then, and places what they held back.
  void retireUpTo(int64_t call) {
    while (!underWay.empty() && underWay.front().second <= call) {
      place(underWay.front().first);
      underWay.pop_front();
      for (Operation *op : heldBack)
        if (isReady(op))
          place(op);
      llvm::erase_if(heldBack, [&](Operation *op) { return !unplaced.contains(op); });
    }
  }

  Block &block;
  Operation *end = nullptr;
  DenseSet<Operation *> unplaced;
  SmallVector<Operation *> heldBack;
  /// Each running collective's await, and the count of calls when it started.
  std::deque<std::pair<Operation *, int64_t>> underWay;
  int64_t calls = 0;
};

struct Schedule : impl::ScheduleBase<Schedule> {
  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    SmallVector<Block *> blocks{&function.front()};
    for (LoopOp loop : collect<LoopOp>(function))
      blocks.push_back(loop.getBody());
    for (Block *block : blocks) {
      prefetchGathers(*block);
      Overlapper(*block).run();
    }
  }
};

} // namespace
} // namespace acc
