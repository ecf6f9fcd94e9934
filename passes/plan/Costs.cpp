#include "Costs.h"

namespace acc {

namespace {

constexpr double narrowFlopsPerSecond = 600e12, wideFlopsPerSecond = 50e12;
constexpr double memoryBytesPerSecond = 2.5e12, linkBytesPerSecond = 100e9;
constexpr double launchSeconds = 2e-6, linkLatencySeconds = 15e-6;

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

double computeSeconds(Operation *op) {
  if (Block *body = repeatedBody(op)) {
    double seconds = 0;
    for (Operation &inner : *body)
      seconds += computeSeconds(&inner);
    return seconds * static_cast<double>(turnsOf(op));
  }
  auto costed = dyn_cast<Costed>(op);
  if (!costed)
    return 0;
  int64_t bytes = 0;
  for (Value value : llvm::concat<Value>(op->getOperands(), op->getResults()))
    bytes += bytesOf(value);
  bool usesTensorCores = isa<LibraryCall>(op) && !elementTypeOf(op->getOperand(0)).isF32();
  return launchSeconds +
         std::max(static_cast<double>(bytes) / memoryBytesPerSecond,
                  static_cast<double>(costed.flops()) /
                      (usesTensorCores ? narrowFlopsPerSecond : wideFlopsPerSecond));
}

double transferSeconds(Operation *collective) {
  int64_t bytes = (isa<AllReduceOp>(collective) ? 2 : 1) * wholeBytes(collective);
  return linkLatencySeconds + static_cast<double>(bytes) / linkBytesPerSecond;
}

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
