#include "acc/IR/CostModel.h"

#include "acc/IR/Fusion.h"
#include "acc/IR/Stages.h"

namespace acc {

double CostModel::computeSeconds(Operation *op) const {
  if (Block *body = repeatedBody(op)) {
    double seconds = 0;
    for (Operation &inner : *body)
      seconds += computeSeconds(&inner);
    return seconds * static_cast<double>(turnsOf(op));
  }
  auto costed = dyn_cast<Costed>(op);
  if (!costed)
    return 0;
  auto flops = static_cast<double>(costed.flops());
  auto bytes = static_cast<double>(bytesMoved(op));
  if (auto fusion = dyn_cast<FusionOp>(op))
    return hardware.kernelSeconds(flops, bytes) -
           (fusion.getBatched() ? hardware.launchSeconds : 0);
  return hardware.productSeconds(flops, bytes,
                                 elementTypeOf(op->getOperand(0)).getIntOrFloatBitWidth());
}

double CostModel::transferSeconds(Operation *op) const {
  auto bytesOfAll = [](ValueRange values) {
    return static_cast<double>(llvm::sum_of(llvm::map_range(values, bytesOf), int64_t{0}));
  };
  if (isTransfer(op))
    return hardware.along(mesh, pipelineAxis).sendSeconds(bytesOfAll(transferredBy(op)));
  if (isHostCopy(op))
    return hardware.launchSeconds + bytesOfAll(op->getResults()) / hardware.hostBandwidth;
  Hardware::Route route = hardware.along(mesh, op->getAttrOfType<StringAttr>("axis").getValue());
  return (isa<AllReduceOp>(op) ? route.link.allReduceFactor : 1) *
         route.ringSeconds(std::max(bytesOfAll(op->getOperands()), bytesOfAll(op->getResults())));
}

} // namespace acc
