#include "Sharding.h"

#include "acc/IR/Script.h"
#include "acc/IR/StateLayout.h"
#include "acc/Program/Program.h"

namespace acc {

std::string positionName(StringRef axis) {
  return std::string(program::positionPrefix) + axis.str();
}

std::optional<int64_t> indexedDim(Operation *op) {
  if (!isa<GatherOp, ScatterOp>(op) || !isFloat(op->getResult(0)))
    return std::nullopt;
  ArrayRef<int64_t> dims =
      isa<GatherOp>(op) ? cast<GatherOp>(op).getDims() : cast<ScatterOp>(op).getDims();
  return llvm::count(dims, -1) == 1 ? std::optional(llvm::find(dims, -1) - dims.begin())
                                    : std::nullopt;
}

std::optional<FactorRule> factorsAlong(Operation *op, StringRef axis) {
  // It is the codes that are gathered.
  if (isa<DecodeOp>(op) && axis != tensorAxis)
    return std::nullopt;
  std::optional<FactorRule> rule = factorsOf(op);
  std::optional<int64_t> dim = axis == tensorAxis ? indexedDim(op) : std::nullopt;
  if (!dim)
    return rule;
  int64_t size = shapeOf(op->getOperand(0))[*dim];
  if (isa<GatherOp>(op))
    rule->operands[0][*dim] = rule->add(size, Reduction::Sum);
  else
    rule->operands[0][*dim] = rule->results[0][*dim] = rule->add(size);
  return rule;
}

void declareAxis(ModuleOp module, StringAttr axis, int64_t devices) {
  SmallVector<Attribute> mesh{AxisAttr::get(module.getContext(), axis, devices)};
  if (auto inner = module->getAttrOfType<ArrayAttr>(attr::mesh))
    llvm::append_range(mesh, inner);
  module->setAttr(attr::mesh, ArrayAttr::get(module.getContext(), mesh));
}

void splitInputs(func::FuncOp function, StringAttr axis, int64_t dim, int64_t devices) {
  for (BlockArgument input : function.getArguments()) {
    if (function.getArgAttr(input.getArgNumber(), attr::whole))
      continue;
    auto split =
        SplitAttr::get(axis.getContext(), axis, dim, ceilDiv(shapeOf(input)[dim], devices));
    auto earlier = function.getArgAttrOfType<ArrayAttr>(input.getArgNumber(), attr::splits);
    function.setArgAttr(input.getArgNumber(), attr::splits, appendSplit(earlier, split));
  }
}

SplitAttr inputSplit(BlockArgument input, StringAttr axis) {
  auto function = cast<func::FuncOp>(input.getOwner()->getParentOp());
  return splitAlong(function.getArgAttrOfType<ArrayAttr>(input.getArgNumber(), attr::splits), axis);
}

bool constrains(Operation *op, StringAttr axis) {
  auto shard = dyn_cast<ShardOp>(op);
  return shard && llvm::TypeSwitch<Attribute, bool>(shard.getLayout())
                      .Case<WholeAttr, SplitAttr, PendingAttr>(
                          [&](auto layout) { return layout.getAxis() == axis; });
}

Attribute layoutBeforeBroadcast(BroadcastOp op, SplitAttr layout) {
  std::optional<int64_t> dim = dimOfFactor(op.getDims(), layout.getDim());
  if (!dim)
    return WholeAttr::get(op.getContext(), layout.getAxis());
  return SplitAttr::get(op.getContext(), layout.getAxis(), *dim, layout.getTile(),
                        layout.getRuns());
}

} // namespace acc
