#include "../Rewriting.h"
#include "acc/IR/Derived.h"
#include "acc/IR/Offload.h"
#include "acc/IR/Stages.h"

namespace acc {

#define GEN_PASS_DEF_OFFLOADACTIVATIONS
#include "acc/Passes/Passes.h.inc"

namespace {

/// A copy runs beside this many library calls. A value leaves only for several times as long.
constexpr int64_t callsForCopy = 2, fewestIdleCalls = 8 * callsForCopy;

class Offloader {
public:
  Offloader(Block &block, SymbolTable &symbols) : block(block), symbols(symbols) {
    for (Operation &op : block) {
      times[&op] = std::ssize(calls);
      if (isa<LibraryCall, LoopOp>(op))
        calls.push_back(&op);
    }
  }

  /// Takes those that wait at the turn from the forward to the backward pass, when most does.
  void offloadLongestWaiting(ArrayRef<Value> values) {
    std::vector<std::pair<Value, Wait>> waits;
    std::vector<int64_t> waitingBytes(calls.size() + 1);
    for (Value value : values) {
      auto [leaves, returns] = waits.emplace_back(value, longestWait(value)).second;
      if (returns - leaves >= fewestIdleCalls)
        for (int64_t time = leaves; time < returns; ++time)
          waitingBytes[time] += bytesOf(value);
    }
    int64_t turn = llvm::max_element(waitingBytes) - waitingBytes.begin();
    for (auto [value, wait] : waits)
      if (wait.returns - wait.leaves >= fewestIdleCalls && wait.leaves <= turn &&
          turn < wait.returns)
        offload(value, wait.leaves, wait.returns);
  }

private:
  struct Wait {
    int64_t leaves = 0, returns = 0;
  };

  Wait longestWait(Value value) const {
    SmallVector<std::pair<int64_t, OpOperand *>> uses;
    Wait wait;
    if (!findUses(value, uses))
      return wait;
    llvm::sort(uses, llvm::less_first());
    for (int64_t last = times.lookup(value.getDefiningOp());
         int64_t time : llvm::make_first_range(uses)) {
      if (time - last > wait.returns - wait.leaves)
        wait = {last, time};
      last = time;
    }
    return wait;
  }

  void offload(Value value, int64_t leaves, int64_t returns) {
    SmallVector<std::pair<int64_t, OpOperand *>> uses;
    findUses(value, uses);
    OpBuilder b(value.getContext());
    auto state =
        StateOp::create(b, value.getLoc(), StateKind::Moment, "activation", value.getType());
    for (StringRef mark : {localAttrName, attr::offloaded})
      state->setAttr(mark, b.getUnitAttr());
    auto name = FlatSymbolRefAttr::get(
        symbols.insert(state, symbols.getOp()->getRegion(0).front().begin()));
    b.setInsertionPointAfterValue(value);
    Value leaving = DownloadOp::create(b, value.getLoc(), name, value);
    b.setInsertionPoint(calls[leaves + callsForCopy]);
    AwaitOp::create(b, value.getLoc(), leaving);
    b.setInsertionPoint(calls[returns - callsForCopy]);
    Value arriving = UploadOp::create(b, value.getLoc(), value.getType(), name);
    b.setInsertionPointAfter(calls[returns - 1]);

    IRMapping again;
    again.map(value, AwaitOp::create(b, value.getLoc(), arriving).getResult());
    for (auto [time, use] : uses)
      if (time >= returns)
        use->set(viewed(b, use->get(), again));
  }

  /// Those through views too. Fails if the value outlasts the block, or lies within another.
  bool findUses(Value value, SmallVector<std::pair<int64_t, OpOperand *>> &uses) const {
    for (OpOperand &use : value.getUses()) {
      Operation *user = use.getOwner();
      if (isa<WriteOp, DownloadOp, AssembleOp>(user) || user == block.getTerminator())
        return false;
      if (isa<ViewOp>(user) && user->getBlock() == &block) {
        if (!findUses(user->getResult(0), uses))
          return false;
      } else {
        uses.emplace_back(times.lookup(block.findAncestorOpInBlock(*user)), &use);
      }
    }
    return true;
  }

  static Value viewed(OpBuilder &b, Value value, IRMapping &again) {
    if (!again.contains(value)) {
      viewed(b, value.getDefiningOp()->getOperand(0), again);
      b.clone(*value.getDefiningOp(), again);
    }
    return again.lookup(value);
  }

  Block &block;
  SymbolTable &symbols;
  SmallVector<Operation *> calls;
  /// How many of the calls come before each op.
  DenseMap<Operation *, int64_t> times;
};

struct OffloadActivations : impl::OffloadActivationsBase<OffloadActivations> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    SymbolTable symbols(getOperation());
    SmallVector<Block *> blocks{&function.front()};
    for (LoopOp loop : function.getOps<LoopOp>())
      if (!loop->hasAttr(attr::timetable))
        blocks.push_back(loop.getBody());
    for (Block *block : blocks) {
      SmallVector<Value> large;
      for (Operation &op : *block)
        if (isa<FusionOp, LibraryCall, AwaitOp>(op))
          llvm::copy_if(op.getResults(), std::back_inserter(large),
                        [&](Value x) { return bytesOf(x) >= leastBytes; });
      Offloader(*block, symbols).offloadLongestWaiting(large);
    }
    eraseDeadOps(function);
  }
};

} // namespace
} // namespace acc
