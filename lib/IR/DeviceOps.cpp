#include "Rules.h"

namespace acc {

namespace {

LogicalResult verifyBody(Operation *op) {
  Block &body = op->getRegion(0).front();
  if (body.empty() || !isa<YieldOp>(body.back()))
    return op->emitOpError() << "needs its body to end in step.yield";
  if (body.getArgumentTypes() != op->getOperandTypes() ||
      body.back().getOperandTypes() != op->getResultTypes())
    return op->emitOpError() << "needs its body to take its operands and yield its results";
  return success();
}

} // namespace

LogicalResult LoopOp::verify() {
  if (getOperandTypes() != getResultTypes())
    return emitOpError() << "needs a result for each initial value, of the same type";
  return verifyBody(*this);
}

SmallVector<Value> LoopOp::stablehlo(Builder &b) {
  return hlo::repeat(b, turnsOf(*this), getInits(), [&](ValueRange turnAndCarried) {
    return hlo::inlineBody(b, *getBody(), turnAndCarried.drop_front());
  });
}

LogicalResult FusionOp::verify() { return verifyBody(*this); }

int64_t FusionOp::flops() {
  int64_t count = 0;
  for (Operation &op : *getBody()) {
    if (auto costed = dyn_cast<Costed>(op))
      count += costed.flops();
    else if (isElementwise(&op) && isFloat(op.getResult(0)))
      count += countOf(op.getResult(0));
  }
  return count;
}

int64_t MergeOp::sizeAfter(int64_t size, int64_t run, int64_t keep) {
  return size / (2 * run) * std::min(2 * run, keep) + std::min(size % (2 * run), keep);
}

LogicalResult MergeOp::verify() {
  ArrayRef<int64_t> shape = shapeOf(getInput());
  int64_t size =
      sizeAfter(shape[1], static_cast<int64_t>(getRun()), static_cast<int64_t>(getKeep()));
  return verifyShape(*this, getResult(), {shape[0], size}, "a result");
}

LogicalResult ViewOp::verify() {
  if (static_cast<int64_t>(getStrides().size()) != rankOf(getResult()))
    return emitOpError() << "needs a stride for each dimension";
  auto last = static_cast<int64_t>(getOffset());
  for (auto [size, stride] : llvm::zip(shapeOf(getResult()), getStrides()))
    last += (size - 1) * stride;
  if (countOf(getResult()) > 0 && last >= countOf(getInput()))
    return emitOpError() << "reads outside its input";
  return success();
}

LogicalResult AssembleOp::verify() {
  int64_t count = 0;
  for (Value part : getParts()) {
    if (!part.hasOneUse() || countOf(part) % static_cast<int64_t>(getRows()) != 0)
      return emitOpError() << "needs parts of whole rows, with no other use";
    count += countOf(part);
  }
  if (count != countOf(getResult()))
    return emitOpError() << "needs parts that cover the result";
  return success();
}

AssembleOp AssembleOp::of(Value value) {
  return value.hasOneUse() ? dyn_cast<AssembleOp>(*value.user_begin()) : nullptr;
}

int64_t AssembleOp::getPitch() { return countOf(getResult()) / static_cast<int64_t>(getRows()); }

int64_t AssembleOp::getOffsetOf(Value part) {
  int64_t count = 0;
  for (Value before : getParts().take_front(part.use_begin()->getOperandNumber()))
    count += countOf(before);
  return count / static_cast<int64_t>(getRows());
}

} // namespace acc
