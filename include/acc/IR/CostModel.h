// How long an op takes. Scheduling, offloading and the planner all ask here.
#pragma once

#include "acc/IR/Module.h"
#include "acc/Target/Hardware.h"

namespace acc {

class CostModel {
public:
  CostModel(ModuleOp module, Hardware hardware)
      : hardware(std::move(hardware)), mesh(meshOf(module)) {}
  /// From a pass's option, which holds `Hardware::figures`.
  CostModel(ModuleOp module, StringRef figures) : mesh(meshOf(module)) {
    hardware.setFigures(figures);
  }

  /// Of a kernel, a library call or a loop of them. 0 for any other op.
  double computeSeconds(Operation *op) const;
  /// Of a collective, a send or a receive, or a copy to or from the host.
  double transferSeconds(Operation *op) const;

private:
  Hardware hardware;
  std::vector<program::MeshAxis> mesh;
};

} // namespace acc
