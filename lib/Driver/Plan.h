// What the compiler chose, and what it will cost on each device.
#pragma once

#include "Options.h"

#include "acc/IR/Step.h"

namespace acc {

struct Plan {
  struct Tensor {
    std::string name, kind;
    std::vector<int64_t> shape, localShape;
    /// "whole", or "dim 0 over fsdp".
    std::string sharding;
  };
  struct Traffic {
    int64_t calls = 0;
    int64_t bytes = 0;
  };

  ProgramOptions options;
  std::vector<std::pair<std::string, int64_t>> mesh;
  std::vector<Tensor> state;
  int64_t parameters = 0, trainedParameters = 0;
  int64_t peakBytes = 0, stateBytes = 0;
  /// For one step, by collective.
  std::map<std::string, Traffic> traffic;
  int64_t flops = 0, kernelLaunches = 0, kernelBytes = 0, libraryCalls = 0;

  /// `module` has been through the whole pipeline.
  Plan(ModuleOp module, ProgramOptions options);

  int64_t trafficBytes() const;
  std::string summary() const;
  std::string explanation() const;
  std::string json() const;
};

} // namespace acc
