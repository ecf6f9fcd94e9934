#include "../Rewriting.h"

#include "acc/IR/Fusion.h"

namespace acc {

#define GEN_PASS_DEF_BATCHLAUNCHES
#include "acc/Passes/Passes.h.inc"

namespace {

/// A kernel that moves less than this takes about as long as its launch.
constexpr int64_t smallBytes = 1 << 20;
/// The most that a batch may add to the memory in use, and the pointers that a launch can take.
constexpr int64_t mostBatchBytes = 32 << 20;
constexpr size_t mostArguments = 500;

/// Ops that give another name to memory.
bool onlyNames(Operation *op) { return isa<ViewOp, AssembleOp, WriteOp>(op); }

/// What a kernel's results take beyond the state.
int64_t temporaryBytes(Value value) {
  if (llvm::any_of(value.getUsers(), [](Operation *user) {
        return isa<WriteOp>(user) || (onlyNames(user) && temporaryBytes(user->getResult(0)) == 0);
      }))
    return 0;
  return bytesOf(value);
}

/// Splits a block into stretches of kernels between the other ops, and orders each so that equal
/// kernels stand together.
class Batcher {
public:
  explicit Batcher(Block &block) : block(block) {}

  void run() {
    findStretches();
    delaySmallKernels();
    std::vector<SmallVector<Operation *>> members(ends.size());
    for (Operation *op : kernels)
      members[stretchOf[op]].push_back(op);
    for (auto [ops, end] : llvm::zip(members, ends))
      arrange(ops, end);
  }

private:
  void findStretches() {
    for (Operation &op : block) {
      stretchOf[&op] = ends.size();
      if (isa<FusionOp>(op) || onlyNames(&op))
        kernels.push_back(&op);
      else
        ends.push_back(&op);
    }
  }

  /// A small kernel waits until its results are needed, which is where its equals wait too.
  void delaySmallKernels() {
    for (Operation *op : llvm::reverse(kernels)) {
      int64_t bytes = 0;
      for (Value value : llvm::concat<Value>(op->getOperands(), op->getResults()))
        bytes += bytesOf(value);
      if ((!isa<WriteOp>(op) && bytes > smallBytes) || llvm::any_of(op->getUses(), isEarlyResult))
        continue;
      size_t needed = ends.size() - 1;
      for (Operation *user : op->getUsers())
        needed = std::min(needed, stretchOf[block.findAncestorOpInBlock(*user)]);
      stretchOf[op] = needed;
    }
  }

  /// Runs the first op that is left, and with it each equal kernel that can run by then.
  void arrange(ArrayRef<Operation *> ops, Operation *end) {
    DenseSet<Operation *> left(ops.begin(), ops.end());
    DenseMap<Operation *, SmallVector<Operation *>, SameKernel> equals;
    for (Operation *op : ops)
      if (isa<FusionOp>(op))
        equals[op].push_back(op);

    std::function<bool(Operation *)> isReady = [&](Operation *op) {
      return llvm::all_of(op->getOperands(), [&](Value operand) {
        Operation *source = operand.getDefiningOp();
        return !left.contains(source) || (onlyNames(source) && isReady(source));
      });
    };
    std::function<void(Operation *)> place = [&](Operation *op) {
      if (!left.erase(op))
        return;
      for (Value operand : op->getOperands())
        place(operand.getDefiningOp());
      op->moveBefore(end);
    };

    for (Operation *first : ops) {
      if (!left.contains(first) || !isa<FusionOp>(first)) {
        place(first);
        continue;
      }
      SmallVector<Operation *> batch = llvm::filter_to_vector(
          equals[first], [&](Operation *op) { return left.contains(op) && isReady(op); });
      batch.truncate(std::min(batch.size(), mostInstances(first)));
      for (Operation *op : batch)
        for (Value operand : op->getOperands())
          place(operand.getDefiningOp());
      for (Operation *op : batch) {
        place(op);
        cast<FusionOp>(op).setBatched(op != first);
      }
    }
  }

  static size_t mostInstances(Operation *op) {
    int64_t bytes = 1;
    for (Value result : op->getResults())
      bytes += temporaryBytes(result);
    return std::clamp<size_t>(mostBatchBytes / bytes, 1,
                              mostArguments / (op->getNumOperands() + op->getNumResults()));
  }

  Block &block;
  /// The ops that may move, and the op that ends each stretch.
  SmallVector<Operation *> kernels, ends;
  DenseMap<Operation *, size_t> stretchOf;
};

struct BatchLaunches : impl::BatchLaunchesBase<BatchLaunches> {
  void runOnOperation() override {
    for (Block *block : blocksOf(mainFunction(getOperation())))
      Batcher(*block).run();
  }
};

} // namespace
} // namespace acc
