#include "Order.h"
#include "Storage.h"

#include "acc/IR/Fusion.h"

#include "llvm/ADT/SetOperations.h"

namespace acc {

#define GEN_PASS_DEF_RECOMPUTECHEAP
#include "acc/Passes/Passes.h.inc"

namespace {

/// How near, in library calls, two kernels must be to become one.
constexpr int64_t nearCalls = 2;
constexpr size_t mostOps = 48;

class Recomputer {
public:
  Recomputer(func::FuncOp function, int64_t leastIntensity)
      : stored(chooseStoredValues(function)), leastIntensity(leastIntensity) {
    int64_t calls = 0;
    for (Operation *op : collect<Operation *>(function)) {
      calls += isa<LibraryCall>(op) ? 1 : 0;
      times[op] = calls;
    }
    for (const auto &[value, expression] : stored)
      for (Value leaf : expression.leaves)
        kernelsReading[leaf].push_back(value.getDefiningOp());
  }

  void run() {
    for (const auto &[value, expression] : stored) {
      OpOperand *use = soleLateUse(value);
      Operation *host = use && isCheap(value, expression, callOf(*use))
                            ? hostFor(value, expression, callOf(*use))
                            : nullptr;
      if (!host)
        continue;
      OpBuilder b(host->getContext());
      b.setInsertionPointAfter(host);
      IRMapping copies;
      for (Operation *op : expression.ops)
        b.clone(*op, copies);
      use->set(copies.lookup(value));
    }
  }

private:
  /// The op that a use is, or that its view is for.
  static Operation *callOf(OpOperand &use) {
    Operation *user = use.getOwner();
    return isa<ViewOp>(user) && user->hasOneUse() ? *user->user_begin() : user;
  }

  /// The one use that keeps the value long after it was made.
  OpOperand *soleLateUse(Value value) const {
    auto isLate = [&](Operation *op) {
      return times.lookup(op) > times.lookup(value.getDefiningOp()) + 4 * nearCalls;
    };
    OpOperand *late = nullptr;
    for (OpOperand &use : value.getUses())
      if (isLate(callOf(use)) && std::exchange(late, &use))
        return nullptr;
    return value.hasOneUse() || llvm::any_of(kernelsReading.lookup(value), isLate) ? nullptr : late;
  }

  bool isCheap(Value value, const Expression &expression, Operation *call) const {
    return isa<LibraryCall>(call) &&
           cast<Costed>(call).flops() >= leastIntensity * bytesOf(value) &&
           expression.ops.size() <= mostOps && llvm::none_of(expression.ops, [](Operation *op) {
             return isa<ReduceOp>(op) || hasOwnKernel(op);
           });
  }

  /// A stored value near the call, whose kernel reads all the large sources anyway; or null.
  Operation *hostFor(Value value, const Expression &expression, Operation *call) {
    auto large = llvm::filter_to_vector(
        expression.leaves, [&](Value leaf) { return 16 * bytesOf(leaf) > bytesOf(value); });
    if (large.empty() ||
        llvm::any_of(large, [](Value leaf) { return leaf.getDefiningOp<ReadOp>(); }))
      return nullptr;
    Operation *host = nullptr;
    for (Operation *kernel : kernelsReading.lookup(large.front()))
      if (kernel->getBlock() == call->getBlock() &&
          std::abs(times.lookup(kernel) - times.lookup(call)) < nearCalls &&
          llvm::set_is_subset(large, stored[kernel->getResult(0)].leaves))
        host = kernel;
    return host;
  }

  llvm::MapVector<Value, Expression> stored;
  int64_t leastIntensity;
  /// The library calls up to each op.
  DenseMap<Operation *, int64_t> times;
  DenseMap<Value, SmallVector<Operation *>> kernelsReading;
};

struct RecomputeCheap : impl::RecomputeCheapBase<RecomputeCheap> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    Recomputer(function, leastIntensity).run();
    sortByDependence(function);
  }
};

} // namespace
} // namespace acc
