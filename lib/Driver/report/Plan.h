// What the compiler chose, and what it will cost on each device.
#pragma once

#include "planner/MemoryPlan.h"
#include "planner/Search.h"

namespace acc {

struct Plan {
  struct Tensor {
    std::string name, kind;
    std::vector<int64_t> shape, localShape;
    /// "whole", or "dim 0 over fsdp".
    std::string sharding;
    /// In a pipeline, unless all stages hold it.
    std::optional<int64_t> stage;
  };
  struct Traffic {
    int64_t calls = 0;
    int64_t bytes = 0;
  };

  struct Stage {
    int64_t parameters = 0, peakBytes = 0, flops = 0;
    /// The first and the last of its weights.
    std::string first, last;
  };

  ProgramOptions options;
  /// In words. Empty for a function that has none.
  std::string loss;
  /// Of a pipeline. The figures below are then those of its fullest stage.
  std::vector<Stage> stages;
  std::vector<program::MeshAxis> mesh;
  std::vector<Tensor> state;
  int64_t parameters = 0, trainedParameters = 0;
  MemoryPlan memory;
  /// For one step, by collective.
  std::map<std::string, Traffic> traffic;
  int64_t flops = 0, kernelLaunches = 0, kernelBytes = 0, libraryCalls = 0;
  /// Filled in by the caller. There are trials only under `auto`, the winner first.
  Forecast forecast;
  std::vector<Trial> trials;

  /// `module` has been through the whole pipeline.
  Plan(ModuleOp module, const ProgramOptions &options);

  int64_t trafficBytes() const;
  /// Otherwise the target's own compiler decides the memory, the kernels and the time.
  bool isComplete() const { return !Target::of(options.arch).hasOwnCompiler; }
  std::string summary() const;
  std::string explanation() const;
  Json toJson() const;

private:
  void describeState(ModuleOp module);
  void countWork(ModuleOp stage);
};

} // namespace acc
