// Completes the options from the machine and the model, and checks that they agree.
#pragma once

#include "Options.h"

#include "acc/Import/Source.h"

namespace acc {

/// Sets the target, the architecture and the devices. Throws InputError.
void chooseMachine(ProgramOptions &options);
void requirePlanToReport(const Options &options);
/// Sets `mesh`, and the strategy that names it, once the devices are known. With `resizes`, the
/// axis that divides the batch makes up for other `devices`. The strategy `auto` may be left
/// without a mesh. Throws InputError.
void chooseMesh(ProgramOptions &options, bool resizes);

/// The micro-batches that keep a pipeline busy, for a batch of `rows`.
int64_t usualMicroBatches(const Mesh &mesh, int64_t rows);

/// Turns a config's batch for each device into the global one, once the mesh is known. Throws
/// InputError.
void applyBatchRule(Options &options, const Source &source);
/// Sets the batch size. Throws InputError.
void chooseBatch(ProgramOptions &options, const Source &source);

} // namespace acc
