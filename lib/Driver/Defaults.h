// Completes the options from the machine and the model, and checks that they agree.
#pragma once

#include "Diagnostics.h"
#include "Options.h"

#include "acc/Import/Source.h"

namespace acc {

/// Sets the target, the architecture and the devices. Throws InputError.
void chooseMachine(ProgramOptions &options);
/// Turns a config's batch for each device into the global one, once the mesh is known. Throws
/// InputError.
void applyBatchRule(Options &options, const Source &source);
/// Sets the batch size. Throws InputError.
void chooseBatch(ProgramOptions &options, const Source &source);

/// A model that mixes its samples cannot have the micro-batches that a pipeline gets by default. So
/// if `compile` rejects it with those, `options` lose them, and it is tried again.
OwningOpRef<ModuleOp> withFeasibleMicroBatches(ProgramOptions &options, Diagnostics &diagnostics,
                                               function_ref<OwningOpRef<ModuleOp>()> compile);

} // namespace acc
