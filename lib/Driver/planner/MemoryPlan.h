// What a device must hold for a planned module, and what for.
#pragma once

#include "acc/Support/Json.h"
#include "acc/Target/Target.h"

#include "acc/IR/Step.h"

namespace acc {

struct MemoryPlan {
  struct Tensor {
    std::string name, kind, type;
    std::vector<int64_t> shape;
    int64_t bytes = 0;
  };

  ModuleOp stage;
  int64_t peakBytes = 0, stateBytes = 0;
  /// Of the peak: the state that outlives the function.
  int64_t sharedBytes = 0;
  /// Offloaded, and no part of the two above; and what a step copies of it, both ways together.
  int64_t hostBytes = 0, hostTrafficBytes = 0;
  /// They add up to `peakBytes`.
  llvm::MapVector<StringRef, int64_t> kinds;
  /// Of those alive at the peak, state included.
  std::vector<Tensor> largest;
  int64_t recomputedBlocks = 0, logitChunks = 1, fp8Products = 0;

  MemoryPlan() = default;
  /// That of the fullest stage, in a pipeline.
  MemoryPlan(ModuleOp module, const Target &target);

  /// A line on what saves memory under that `--recompute`, or "".
  std::string summary(StringRef recompute) const;
  std::string explanation() const;
  void addTo(Json &plan) const;

private:
  void measure(const Target &target);
};

} // namespace acc
