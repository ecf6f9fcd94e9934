// A model's file, and the compiling of one of its functions.
#pragma once

#include "Diagnostics.h"
#include "PhaseRunner.h"

#include "acc/Import/Source.h"
#include "acc/Program/Bundle.h"

namespace acc {

class Model {
public:
  /// From the options' file, or from the executable `original`. Throws InputError.
  Model(const Options &options, const program::Bundle *original);

  struct Request {
    /// Set for evaluation or prediction beside a training step, whose state they share.
    ModuleOp training;
    FunctionKind kind = FunctionKind::Train;
    /// Of such a function, if not those of a micro-batch.
    std::optional<int64_t> rows;
    /// Empty for all phases.
    std::string lastPhase;
    Watchers watchers;
  };

  /// Imports the model and runs the passes. Null if it is rejected, and `diagnostics` say why.
  OwningOpRef<ModuleOp> tryToCompile(const ProgramOptions &options, const Request &request);

  /// The same for the main function, after guessing the dimensions that `options` lack. Throws
  /// InputError.
  OwningOpRef<ModuleOp> compile(ProgramOptions &options, const Request &request);

  MLIRContext context;
  Diagnostics diagnostics;
  std::unique_ptr<Source> source;
};

} // namespace acc
