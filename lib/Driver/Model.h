// A model's graph, and the passes' work on one of its functions.
#pragma once

#include "pipeline/Diagnostics.h"
#include "pipeline/PhaseRunner.h"

#include "acc/Import/Source.h"

namespace acc {

class Model {
public:
  /// Throws InputError.
  Model(function_ref<std::unique_ptr<Source>(MLIRContext &)> open, bool strict);

  struct Request {
    FunctionKind kind = FunctionKind::Train;
    bool scalesLoss = false;
    /// Set for evaluation or prediction beside a training step, whose state they share.
    ModuleOp training;
    /// Of such a function, if not those of a micro-batch.
    std::optional<int64_t> rows;
    /// Empty for all phases.
    std::string lastPhase;
    Watchers watchers;
  };

  /// Imports the model and runs the passes. Throws Rejection.
  OwningOpRef<ModuleOp> lower(const ProgramOptions &options, const Request &request);
  /// The same for the main function, whose messages it reports. `options` get a guess for each
  /// dimension that they lack, and lose the micro-batches that nobody asked for if the model mixes
  /// its samples.
  OwningOpRef<ModuleOp> compile(ProgramOptions &options, const Request &request);

  MLIRContext context;
  Diagnostics diagnostics;
  std::unique_ptr<Source> source;

private:
  OwningOpRef<ModuleOp> lowerWithFeasibleMicroBatches(ProgramOptions &options,
                                                      const Request &request);
};

} // namespace acc
