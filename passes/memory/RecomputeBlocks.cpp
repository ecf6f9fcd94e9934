#include "../Rewriting.h"

#include "acc/IR/Blocks.h"

#include <set>

namespace acc {

#define GEN_PASS_DEF_RECOMPUTEBLOCKS
#include "acc/Passes/Passes.h.inc"

namespace {

/// A reduction of at least this many elements is worth keeping.
constexpr int64_t leastSummarized = 8;

/// Whether `place` runs once each time the block does. A pipeline's stage keeps its backward pass
/// in a loop of one turn.
bool runsOnceWith(Operation *place, Block *block) {
  auto loop = dyn_cast<LoopOp>(place->getParentOp());
  return place->getBlock() == block || (loop && loop.getCount() == 1 && loop->getBlock() == block);
}

class Recomputer {
public:
  explicit Recomputer(func::FuncOp function)
      : ops(collectOutsideScans<Operation *>(function.getOperation())),
        symbols(function->getParentOp()) {
    for (auto [position, op] : llvm::enumerate(ops)) {
      positions[op] = position;
      if (std::optional<int64_t> block = blockOf(op->getLoc()))
        blocks[op] = *block;
      classify(op);
    }
  }

  /// Returns how many blocks it recomputed.
  int64_t run(int64_t most) {
    std::set<int64_t> chosen;
    for (Operation *op : ops)
      for (Value operand : op->getOperands())
        if (isBackward(op) && !ofWeights.contains(operand) && isInner(operand, op))
          chosen.insert(blocks.lookup(operand.getDefiningOp()));
    while (most >= 0 && std::ssize(chosen) > most)
      chosen.erase(std::prev(chosen.end()));

    // Which values leave their block must be settled before any use changes.
    for (Operation *op : ops)
      for (Value result : op->getResults())
        if (isInner(result, op) && chosen.contains(blocks.lookup(op)))
          dropped.insert(result);
    for (Operation *op : ops) {
      if (!isBackward(op))
        continue;
      user = op;
      for (OpOperand &use : op->getOpOperands())
        if (isDropped(use.get()))
          use.set(remake(use.get()));
    }
    return std::ssize(chosen);
  }

private:
  void classify(Operation *op) {
    auto read = dyn_cast<ReadOp>(op);
    auto allIn = [&](const DenseSet<Value> &set) {
      return llvm::all_of(op->getOperands(), [&](Value x) { return set.contains(x); });
    };
    if (read                       ? holdsWeights(symbols.lookup<StateOp>(read.getState()))
        : op->getNumOperands() > 0 ? allIn(ofWeights)
                                   : isa<arith::ConstantOp, IotaOp, ScalarOp>(op))
      ofWeights.insert_range(op->getResults());
    if (op->getNumResults() != 1)
      return;
    Value result = op->getResult(0);
    auto reduce = dyn_cast<ReduceOp>(op);
    auto isSummary = [&](Value x) {
      return summaries.contains(x) && countOf(x) >= countOf(result);
    };
    auto isSlight = [&](Value x) { return summaries.contains(x) || isFree(x) || countOf(x) == 1; };
    if ((reduce && reduce.getReducedCount() >= leastSummarized) ||
        (llvm::any_of(op->getOperands(), isSummary) && llvm::all_of(op->getOperands(), isSlight)))
      summaries.insert(result);
  }

  bool isBackward(Operation *op) const {
    auto found = blocks.find(op);
    return found != blocks.end() && found->second == backwardPass;
  }

  /// Whether the value could be made again at `place`, and the forward pass has no more use for it
  /// once its block is over.
  bool isInner(Value value, Operation *place) const {
    Operation *op = value.getDefiningOp();
    auto own = blocks.find(op);
    if (own == blocks.end() || own->second < 0 || !runsOnceWith(place, op->getBlock()) ||
        summaries.contains(value) || !(isPure(op) || isCollective(op)) ||
        (op->getNumOperands() == 0 && !isFree(value)))
      return false;
    return isFree(value) || llvm::all_of(value.getUsers(), [&](Operation *reader) {
             auto other = blocks.find(reader);
             return other == blocks.end() || other->second == own->second ||
                    other->second == backwardPass;
           });
  }

  bool isDropped(Value value) const {
    return dropped.contains(value) && runsOnceWith(user, value.getParentBlock());
  }

  /// The value again, just before `user` unless an earlier use has made it.
  Value remake(Value value) {
    if (Value known = copies.lookupOrNull(value);
        known && known.getParentBlock() == user->getBlock())
      return known;
    Operation *op = value.getDefiningOp();
    OpBuilder b(user);
    if (!isDropped(value)) {
      if (ofWeights.contains(value))
        return value;
      Value other = BarrierOp::create(b, value.getLoc(), value);
      copies.map(value, other);
      return other;
    }
    if (Operation *twin = backwardTwinOf(op)) {
      copies.map(value, twin->getResult(0));
      return twin->getResult(0);
    }
    IRMapping operands;
    for (Value operand : op->getOperands())
      operands.map(operand, remake(operand));
    copies.map(op->getResults(), b.clone(*op, operands)->getResults());
    return copies.lookup(value);
  }

  /// The backward pass's own gather of the same weight, moved ahead of `user`.
  Operation *backwardTwinOf(Operation *op) {
    if (!isa<AllGatherOp>(op) || !ofWeights.contains(op->getOperand(0)))
      return nullptr;
    auto distance = [&](Operation *other) {
      return std::abs(positions.lookup(other) - positions.lookup(user));
    };
    Operation *nearest = nullptr;
    // The backward pass's operand may be a copy by now.
    for (Operation *other : gathersOf(op->getOperand(0)))
      if (isBackward(other) && other->getBlock() == user->getBlock() &&
          other->getAttrDictionary() == op->getAttrDictionary() &&
          (!nearest || distance(other) < distance(nearest)))
        nearest = other;
    // Asking the block would number all its ops again after each change.
    if (nearest && positions[user] < positions[nearest] && movedAhead.insert(nearest).second)
      nearest->moveBefore(user);
    return nearest;
  }

  SmallVector<Operation *> gathersOf(Value shard) const {
    SmallVector<Operation *> found;
    for (Value source : {shard, copies.lookupOrDefault(shard)})
      llvm::append_range(found,
                         llvm::make_filter_range(source.getUsers(), llvm::IsaPred<AllGatherOp>));
    llvm::erase(found, user);
    return found;
  }

  SmallVector<Operation *> ops;
  SymbolTable symbols;
  DenseMap<Operation *, int64_t> positions, blocks;
  /// Values that need no data. Their copies may be shared with them again.
  DenseSet<Value> ofWeights;
  /// The results of long reductions, and what is computed from those alone.
  DenseSet<Value> summaries;
  DenseSet<Value> dropped;
  DenseSet<Operation *> movedAhead;
  IRMapping copies;
  /// The op of the backward pass whose operands are being made.
  Operation *user = nullptr;
};

struct RecomputeBlocks : impl::RecomputeBlocksBase<RecomputeBlocks> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    int64_t done = Recomputer(function).run(count);
    getOperation()->setAttr(attr::recomputedBlocks, OpBuilder(function).getI64IntegerAttr(done));
    eraseDeadOps(function);
  }
};

} // namespace
} // namespace acc
