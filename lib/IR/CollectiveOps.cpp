#include "Rules.h"

namespace acc {

static LogicalResult verifyParts(Operation *op, Value part, Value whole) {
  if (rankOf(part) == 0 || rankOf(part) != rankOf(whole) || shapeOf(part)[0] == 0 ||
      shapeOf(whole)[0] % shapeOf(part)[0] != 0 ||
      shapeOf(part).drop_front() != shapeOf(whole).drop_front())
    return op->emitOpError() << "needs the larger tensor to be a whole number of the smaller";
  return success();
}

/// A sum along another axis can wait until after a sum along this one, which may leave less of it.
static FactorRule linearIfSum(FactorRule rule, Reduction kind) {
  if (kind == Reduction::Sum)
    rule.linear = {0};
  return rule;
}

FactorRule ShardOp::factors() { return FactorRule::aligned(*this); }

LogicalResult AllReduceOp::verify() {
  return verifyShape(*this, getResult(), shapeOf(getInput()), "a result");
}
FactorRule AllReduceOp::factors() { return linearIfSum(FactorRule::aligned(*this), getKind()); }

LogicalResult AllGatherOp::verify() { return verifyParts(*this, getInput(), getResult()); }
FactorRule AllGatherOp::factors() { return FactorRule::aligned(*this, 0); }

LogicalResult ReduceScatterOp::verify() { return verifyParts(*this, getResult(), getInput()); }
FactorRule ReduceScatterOp::factors() {
  return linearIfSum(FactorRule::aligned(*this, 0), getKind());
}

LogicalResult AllToAllOp::verify() {
  return success(succeeded(verifyDims(*this, 0, rankOf(getInput()))) &&
                 succeeded(verifyShape(*this, getResult(), shapeOf(getInput()), "a result")));
}
FactorRule AllToAllOp::factors() { return FactorRule::aligned(*this, 0); }

LogicalResult AwaitOp::verify() {
  Operation *started = getInput().getDefiningOp();
  if (!(isCollective(started) || isHostCopy(started)) || !getInput().hasOneUse())
    return emitOpError() << "needs to be the only use of a collective or a copy";
  return success();
}

} // namespace acc
