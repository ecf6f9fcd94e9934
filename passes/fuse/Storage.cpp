#include "Storage.h"

#include "acc/IR/Fusion.h"

namespace acc {

namespace {

/// Limits on an expression that is computed more than once, and on any expression.
constexpr size_t mostRepeatedOps = 48;
constexpr size_t mostOps = 200;
constexpr size_t mostLeaves = 32;
/// The code for an expression may be this much longer than it.
constexpr size_t instancesOfEachOp = 4, spareInstances = 64;

/// How a value is consumed, looking through the ops that only move it.
struct Demand {
  int64_t consumers = 0;
  /// Some consumer needs each element many times.
  bool expanded = false;
  bool stored = false;
};

/// It is the operand of such an op that is worth storing, and never the result.
bool isTransparent(Operation *op) { return op->hasTrait<Movement>() || isa<arith::ExtFOp>(op); }

/// Computing so few elements again costs nothing.
bool takesLittle(Operation *op) {
  return isa<SliceOp>(op) && 64 * countOf(op->getResult(0)) <= countOf(op->getOperand(0));
}

DenseMap<Value, Demand> findDemands(ArrayRef<Operation *> ops) {
  DenseMap<Value, Demand> demands;
  for (Operation *op : llvm::reverse(ops)) {
    Demand passed = takesLittle(op)     ? Demand{}
                    : isTransparent(op) ? demands.lookup(op->getResult(0))
                                        : Demand{1};
    for (Value operand : SetVector<Value>(op->operand_begin(), op->operand_end())) {
      Demand &demand = demands[operand];
      demand.stored |= !isFusible(op) || isa<MergeOp>(op);
      demand.consumers += passed.stored ? 1 : passed.consumers;
      demand.expanded |= passed.expanded;
      if (isa<BroadcastOp, GatherOp>(op) && operand == op->getOperand(0))
        demand.expanded |= countOf(op->getResult(0)) > countOf(operand);
    }
  }
  return demands;
}

/// Computing a value again pays if that reads little more than its stored copy would.
bool isCheapToRepeat(Value value, const Expression &expression) {
  int64_t bytes = 0;
  for (Value leaf : expression.leaves)
    bytes += std::min(countOf(leaf), countOf(value)) * byteSize(elementTypeOf(leaf));
  int64_t stored = countOf(value) * (byteSize(elementTypeOf(value)) == 2 ? 2 : 4);
  // Each repeat of a pad or concat is at other positions, so nested ones would multiply.
  return 4 * bytes <= 5 * stored && expression.ops.size() <= mostRepeatedOps &&
         llvm::none_of(expression.ops, llvm::IsaPred<PadOp, ConcatOp>);
}

/// A kernel computes an op once for each way by which it reads it, as through two slices. Each such
/// instance has a number here, so that nested ones cannot multiply unnoticed.
using Instances = DenseSet<uint64_t>;

Instances instancesOf(Operation *op, const DenseMap<Value, Instances> &inlined) {
  bool keepsPosition = isElementwise(op) || isa<ReshapeOp>(op);
  // The set reserves its largest numbers.
  auto numberOf = [](auto... parts) {
    return static_cast<uint64_t>(llvm::hash_combine(parts...)) / 2;
  };
  Instances all{numberOf(op)};
  for (OpOperand &use : op->getOpOperands())
    if (auto found = inlined.find(use.get()); found != inlined.end())
      for (uint64_t instance : found->second)
        all.insert(keepsPosition ? instance : numberOf(instance, &use));
  return all;
}

bool mustStore(Operation *op, const Expression &expression, const Demand &demand) {
  if (demand.stored || isa<ReduceOp>(op) || hasOwnKernel(op) || expression.ops.size() > mostOps ||
      expression.leaves.size() > mostLeaves || op->getNumOperands() >= widestConcat)
    return true;
  if (isTransparent(op) || isFree(op->getResult(0)))
    return false;
  if (demand.expanded && !expression.leaves.empty())
    return true;
  return demand.consumers > 1 && !isCheapToRepeat(op->getResult(0), expression);
}

} // namespace

bool isFusible(Operation *op) {
  return isElementwise(op) || isTransparent(op) || isa<IotaOp, GatherOp, ReduceOp>(op) ||
         hasOwnKernel(op) || (op->getNumResults() == 1 && splatOf(op->getResult(0)));
}

llvm::MapVector<Value, Expression> chooseStoredValues(func::FuncOp function) {
  SmallVector<Operation *> ops = collect<Operation *>(function);
  DenseMap<Value, Demand> demands = findDemands(ops);
  DenseMap<Value, Expression> inlined;
  DenseMap<Value, Instances> instances;
  llvm::MapVector<Value, Expression> stored;
  for (Operation *op : llvm::make_filter_range(ops, isFusible)) {
    Expression expression;
    for (Value operand : op->getOperands()) {
      if (auto found = inlined.find(operand); found != inlined.end()) {
        expression.ops.set_union(found->second.ops);
        expression.leaves.set_union(found->second.leaves);
      } else {
        expression.leaves.insert(operand);
      }
    }
    expression.ops.insert(op);
    Value value = op->getResult(0);
    Instances own = instancesOf(op, instances);
    bool isStored = mustStore(op, expression, demands.lookup(value)) ||
                    own.size() > instancesOfEachOp * expression.ops.size() + spareInstances;
    if (!isStored)
      instances[value] = std::move(own);
    (isStored ? stored[value] : inlined[value]) = std::move(expression);
  }
  return stored;
}

} // namespace acc
