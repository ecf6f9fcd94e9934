// Completes the options from the machine and the model, and checks that they agree.
#pragma once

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

} // namespace acc
