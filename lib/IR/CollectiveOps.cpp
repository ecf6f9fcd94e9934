#include "Rules.h"

#include "acc/IR/Module.h"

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

/// The ranks that differ along the op's axis alone. They are numbered row-major over the mesh.
static NamedAttribute replicaGroups(Builder &b, Operation *op) {
  StringRef name = op->getAttrOfType<StringAttr>("axis");
  int64_t ranks = 1, size = 1, stride = 1;
  for (const program::MeshAxis &axis : meshOf(op->getParentOfType<ModuleOp>())) {
    ranks *= axis.size;
    stride = axis.name == name ? 1 : stride * axis.size;
    size = axis.name == name ? axis.size : size;
  }
  Dims members;
  for (int64_t first = 0; first < ranks; ++first)
    for (int64_t position = 0; first / stride % size == 0 && position < size; ++position)
      members.push_back(first + position * stride);
  return {"replica_groups", hlo::table(b, members, size)};
}

SmallVector<Value> AllReduceOp::stablehlo(Builder &b) {
  return {hlo::makeCombining(b, "all_reduce", getKind(), getInput(), getType(),
                             replicaGroups(b, *this))};
}

SmallVector<Value> AllGatherOp::stablehlo(Builder &b) {
  return {hlo::make(b, "all_gather", getInput(), getType(),
                    {{"all_gather_dim", b.getI64IntegerAttr(0)}, replicaGroups(b, *this)})};
}

SmallVector<Value> ReduceScatterOp::stablehlo(Builder &b) {
  return {
      hlo::makeCombining(b, "reduce_scatter", getKind(), getInput(), getType(),
                         {{"scatter_dimension", b.getI64IntegerAttr(0)}, replicaGroups(b, *this)})};
}

SmallVector<Value> AllToAllOp::stablehlo(Builder &b) {
  return {hlo::make(b, "all_to_all", getInput(), getType(),
                    {{"split_dimension", b.getI64IntegerAttr(0)},
                     {"concat_dimension", b.getI64IntegerAttr(0)},
                     {"split_count", b.getI64IntegerAttr(shapeOf(*this)[0])},
                     replicaGroups(b, *this)})};
}

} // namespace acc
