#include "Sizes.h"

namespace acc {

namespace {

int64_t peakBytesOf(Block &block) {
  int64_t live = 0;
  int64_t peak = 0;
  DenseSet<Value> seen;
  for (Operation &op : llvm::reverse(block)) {
    for (Value operand : op.getOperands())
      if (isa_and_nonnull<Costed, LoopOp>(operand.getDefiningOp()) && !isa<WriteOp>(op) &&
          operand.getParentBlock() == &block && seen.insert(operand).second)
        live += bytesOf(operand);
    auto loop = dyn_cast<LoopOp>(op);
    peak = std::max(peak, live + (loop ? peakBytesOf(*loop.getBody()) : 0));
    for (Value result : op.getResults())
      live -= seen.contains(result) ? bytesOf(result) : 0;
  }
  return peak;
}

} // namespace

int64_t wholeBytes(Operation *collective) {
  return std::max(bytesOf(collective->getOperand(0)), bytesOf(collective->getResult(0)));
}

int64_t estimatePeakBytes(func::FuncOp function) {
  int64_t bytes = peakBytesOf(function.front());
  for (StateOp state : function->getParentOfType<ModuleOp>().getOps<StateOp>()) {
    RankedTensorType type = localType(state);
    bytes += type.getNumElements() * byteSize(type.getElementType());
  }
  return bytes;
}

} // namespace acc
