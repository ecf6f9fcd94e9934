// A formula for time and memory, which only decides which plans are worth compiling.
#pragma once

#include "planner/Presets.h"

#include "acc/IR/Step.h"

namespace acc {

/// The forward pass of a whole batch on one device. Sizes count elements.
struct Workload {
  double trained = 0, frozen = 0;
  double productFlops = 0, heaviestLayerFlops = 0;
  /// What products read and write, beside weights; and the largest of those tensors.
  double activations = 0, largestActivation = 0;
  /// Those of them on the narrower side of a layer, which `tp` sums and `pp` sends.
  double narrowActivations = 0, narrowTensors = 0;
  /// The weights and activations of routed products, which the above include, and the rows'
  /// elements that enter a mixture.
  double expertWeights = 0, expertActivations = 0, mixedTokens = 0;
  /// What attention reads and writes, which `cp` exchanges.
  double attended = 0;
  /// The longest that attention has, and the most that a mixture has.
  int64_t sequence = 0, experts = 0;
  /// Products with a weight.
  int64_t layers = 0;
  int64_t ops = 0;
  /// Whether micro-batches would change the result.
  bool hasBatchStatistics = false;

  /// `module` is simplified.
  explicit Workload(ModuleOp module);
};

struct Estimate {
  double seconds = 0;
  /// With the gradients, and NCCL's buffers.
  double stateBytes = 0;
  double activationBytes = 0;
};

Estimate estimate(const Workload &work, const ProgramOptions &options, const Hardware &hardware);

} // namespace acc
