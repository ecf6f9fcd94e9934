// Runs the passes, and shows the IR between them.
#pragma once

#include "pipeline/Pipeline.h"

namespace acc {

/// What looks at the IR as the passes go by.
struct Watchers {
  std::filesystem::path dumpFolder;
  /// The pass is null for the import.
  std::function<void(Pass *, ModuleOp)> afterPass;
};

/// Runs phases on a module, or on each of its stages. It verifies the module after each phase, and
/// after each pass if anything watches.
class PhaseRunner {
public:
  PhaseRunner(ModuleOp module, Watchers watchers = {});

  /// Fails if a pass rejects the model. Throws RunError if a pass breaks the IR.
  LogicalResult run(Phase phase);

private:
  void show(Pass *pass);

  ModuleOp module;
  Watchers watchers;
  int dumps = 0;
};

/// The module as text that parses back.
std::string printModule(ModuleOp module);

} // namespace acc
