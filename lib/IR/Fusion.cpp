#include "acc/IR/Fusion.h"

#include "mlir/IR/OperationSupport.h"

namespace acc {

namespace {

/// The divisor of an operand, given that of the op's result.
Divisor divisorOf(OpOperand &operand, Divisor divisor) {
  Operation *op = operand.getOwner();
  if (auto broadcast = dyn_cast<BroadcastOp>(op)) {
    ArrayRef<int64_t> dims = broadcast.getDims();
    ArrayRef<int64_t> inner = shapeOf(broadcast).drop_front(dims.empty() ? 0 : dims.back() + 1);
    bool isOutermost = countOf(operand.get()) * product(inner) == countOf(broadcast);
    return isOutermost ? divisor * product(inner) : irregular;
  }
  if (isa<GatherOp>(op))
    return operand.getOperandNumber() == 0 ? irregular : divisor;
  if (isa<ScatterOp>(op))
    return operand.getOperandNumber() == 0 ? divisor : irregular;
  if (auto reduce = dyn_cast<ReduceOp>(op))
    return reduce.reducesRows() || isPartial(reduce) ? divisor : irregular;
  return isElementwise(op) || isa<ReshapeOp>(op) ? divisor : irregular;
}

} // namespace

bool isPartial(Value value) {
  auto reduce = value.getDefiningOp<ReduceOp>();
  return reduce && reduce->hasAttr(partialAttrName);
}

void collectAccesses(Value root, function_ref<bool(Value)> isLeaf, Accesses &accesses) {
  SmallVector<std::pair<Value, Divisor>> pending{{root, 1}};
  DenseSet<std::pair<Value, Divisor>> seen;
  while (!pending.empty()) {
    auto [value, divisor] = pending.pop_back_val();
    if (!seen.insert({value, divisor}).second)
      continue;
    if (isLeaf(value)) {
      auto [entry, isNew] = accesses.try_emplace(value, divisor);
      if (entry->second != divisor)
        entry->second = irregular;
      continue;
    }
    for (OpOperand &operand : llvm::reverse(value.getDefiningOp()->getOpOperands()))
      pending.emplace_back(operand.get(), divisorOf(operand, divisor));
  }
}

DenseMap<Value, int64_t> phasesOf(FusionOp fusion) {
  DenseMap<Value, int64_t> phases;
  for (Operation &op : fusion.getBody()->without_terminator()) {
    int64_t phase = 0;
    for (Value operand : op.getOperands())
      phase = std::max(phase, phases.lookup(operand));
    bool endsPass = fusion.getColumns() && isa<ReduceOp>(op) && !isPartial(op.getResult(0));
    phases[op.getResult(0)] = phase + (endsPass ? 1 : 0);
  }
  return phases;
}

bool canOverwrite(FusionOp fusion, unsigned input, unsigned result) {
  Block &body = *fusion.getBody();
  Value old = body.getArgument(input);
  Value stored = body.getTerminator()->getOperand(result);
  if (countOf(old) != countOf(stored) || bytesOf(old) != bytesOf(stored))
    return false;

  // Each place that the kernel computes from: its results, and the inputs of its reductions.
  auto isReduced = [&](Value value) {
    return fusion.getColumns() && value.getDefiningOp<ReduceOp>();
  };
  SmallVector<Value> starts(body.getTerminator()->getOperands());
  for (ReduceOp reduce : body.getOps<ReduceOp>()) {
    if (!isReduced(reduce))
      continue;
    if (countOf(stored) != countOf(reduce.getInput()))
      return false;
    starts.push_back(reduce.getInput());
  }

  DenseMap<Value, int64_t> phases = phasesOf(fusion);
  return llvm::all_of(starts, [&](Value start) {
    Accesses accesses;
    collectAccesses(
        start, [&](Value value) { return isa<BlockArgument>(value) || isReduced(value); },
        accesses);
    return !accesses.contains(old) ||
           (accesses.lookup(old) == 1 && countOf(start) == countOf(old) &&
            phases.lookup(start) <= phases.lookup(stored));
  });
}

int64_t bytesMoved(Operation *op) {
  int64_t bytes = 0;
  auto fusion = dyn_cast<FusionOp>(op);
  if (!fusion) {
    auto grouped = dyn_cast<GroupedMatmulOp>(op);
    for (Value value : llvm::concat<Value>(op->getOperands(), op->getResults()))
      bytes += bytesOf(value) /
               (grouped && rankOf(value) == 2 ? static_cast<int64_t>(grouped.getShare()) : 1);
    return isa<LoopOp, ScanOp, AwaitOp>(op) ? 0 : bytes;
  }
  // A slice or a gather reads only a part, and a scatter into a tensor in memory changes one.
  DenseMap<Value, int64_t> touched;
  auto touch = [&](Value value, int64_t count) {
    touched[value] = std::min(countOf(value), touched[value] + count);
  };
  for (Value result : fusion.getBody()->getTerminator()->getOperands()) {
    auto scatter = result.getDefiningOp<ScatterOp>();
    touch(result, countOf(scatter && !splatOf(scatter.getInit()) ? scatter.getUpdates() : result));
    bytes += touched[result] * byteSize(elementTypeOf(result));
  }
  for (Operation &inner : llvm::reverse(fusion.getBody()->without_terminator()))
    for (Value operand : inner.getOperands())
      touch(operand, isa<ReduceOp>(inner) ? countOf(operand) : touched.lookup(inner.getResult(0)));
  for (Value input : fusion.getBody()->getArguments())
    bytes += touched.lookup(input) * byteSize(elementTypeOf(input));
  return bytes / static_cast<int64_t>(fusion.getShare().value_or(1));
}

std::optional<Spacing> spacingOf(Value result) {
  AssembleOp whole = AssembleOp::of(result);
  if (!whole || whole.getRows() == 1)
    return std::nullopt;
  return Spacing{countOf(result) / static_cast<int64_t>(whole.getRows()), whole.getPitch()};
}

unsigned SameKernel::getHashValue(Operation *fusion) {
  llvm::hash_code hash{0};
  for (Operation &op : fusion->getRegion(0).front())
    hash = llvm::hash_combine(hash, op.getName(), llvm::hash_combine_range(op.getOperandTypes()));
  return hash;
}

bool SameKernel::isEqual(Operation *a, Operation *b) {
  auto isMarker = [](Operation *op) { return op == getEmptyKey() || op == getTombstoneKey(); };
  if (a == b || isMarker(a) || isMarker(b))
    return a == b;
  auto loops = [](Operation *op) {
    auto fusion = cast<FusionOp>(op);
    return std::tuple(fusion.getColumns(), fusion.getChunk(), fusion.getRows(),
                      llvm::map_to_vector(op->getResults(), spacingOf));
  };
  return loops(a) == loops(b) &&
         OperationEquivalence::isRegionEquivalentTo(&a->getRegion(0), &b->getRegion(0),
                                                    OperationEquivalence::IgnoreLocations);
}

} // namespace acc
