#include "Sharding.h"

#include "acc/IR/Script.h"
#include "acc/Program/Program.h"

namespace acc {

std::string positionName(StringRef axis) {
  return std::string(program::positionPrefix) + axis.str();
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
  return SplitAttr::get(op.getContext(), layout.getAxis(), *dim, layout.getTile());
}

} // namespace acc
