// The order of the passes.
#pragma once

#include "Options.h"

#include "acc/IR/Step.h"

#include "mlir/Pass/Pass.h"

namespace acc {

/// Passes that belong together. `--emit` can stop after each phase.
struct Phase {
  std::string name;
  std::vector<std::unique_ptr<Pass>> passes;
};

/// The first phase is the import, which has no pass; after the second, the model is known to be
/// sound.
std::vector<Phase> buildPipeline(const ProgramOptions &options);
std::vector<std::string> phaseNames();

/// Runs phases on a module, verifying and if asked dumping it after each pass.
class PhaseRunner {
public:
  PhaseRunner(ModuleOp module, std::filesystem::path dumpFolder);

  /// Fails if a pass rejects the model. Throws RunError if a pass breaks the IR.
  LogicalResult run(Phase phase);

private:
  void dump(StringRef name);

  ModuleOp module;
  std::filesystem::path dumpFolder;
  int dumps = 0;
};

/// The module as text that parses back.
std::string printModule(ModuleOp module);

} // namespace acc
