// The order of the passes.
#pragma once

#include "acc/Config/ProgramOptions.h"

#include "acc/IR/Step.h"

#include "mlir/Pass/Pass.h"

namespace acc {

/// Passes that belong together. `--emit` can stop after each phase.
struct Phase {
  std::string name;
  std::vector<std::unique_ptr<Pass>> passes;
};

/// For the first three, passes turn a model's forward pass into the function. A graph that is
/// `Complete`, as a script's is, says itself what it differentiates and updates.
enum class FunctionKind : uint8_t { Train, Evaluate, Predict, Complete };

struct FunctionOptions {
  FunctionKind kind = FunctionKind::Train;
  /// Of a batch; nothing if the inputs have none.
  std::optional<int64_t> rows;
  /// Whether it computes gradients, and whether those need a loss scale.
  bool trains = false, scalesLoss = false;
  /// Whether its layers are split and staged already, as those of the training function are.
  bool followsTraining = false;
  /// Whether to record the memory in use at each op.
  bool listsUsage = false;
};

/// The first phase is the import, which has no pass.
std::vector<Phase> buildPipeline(const ProgramOptions &options, const FunctionOptions &function);
/// The phases that follow partitioning.
void appendDevicePhases(std::vector<Phase> &phases, const ProgramOptions &options,
                        const FunctionOptions &function);
std::vector<std::string> phaseNames();

} // namespace acc
