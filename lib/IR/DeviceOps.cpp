#include "Rules.h"

namespace acc {

namespace {

LogicalResult verifyParts(Operation *op, Value part, Value whole) {
  if (rankOf(part) == 0 || rankOf(part) != rankOf(whole) || shapeOf(part)[0] == 0 ||
      shapeOf(whole)[0] % shapeOf(part)[0] != 0 ||
      shapeOf(part).drop_front() != shapeOf(whole).drop_front())
    return op->emitOpError() << "needs the larger tensor to be a whole number of the smaller";
  return success();
}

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

FactorRule ShardOp::factors() { return FactorRule::aligned(*this); }

LogicalResult AllReduceOp::verify() {
  return verifyShape(*this, getResult(), shapeOf(getInput()), "a result");
}
FactorRule AllReduceOp::factors() { return FactorRule::aligned(*this); }

LogicalResult AllGatherOp::verify() { return verifyParts(*this, getInput(), getResult()); }
FactorRule AllGatherOp::factors() { return FactorRule::aligned(*this, 0); }

LogicalResult ReduceScatterOp::verify() { return verifyParts(*this, getResult(), getInput()); }
FactorRule ReduceScatterOp::factors() { return FactorRule::aligned(*this, 0); }

LogicalResult AwaitOp::verify() {
  if (!isCollective(getInput().getDefiningOp()) || !getInput().hasOneUse())
    return emitOpError() << "needs to be the only use of a collective";
  return success();
}

LogicalResult LoopOp::verify() {
  if (getOperandTypes() != getResultTypes())
    return emitOpError() << "needs a result for each initial value, of the same type";
  return verifyBody(*this);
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

} // namespace acc
