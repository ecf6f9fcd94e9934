// What a run may replace in --out. An old result goes only once the new model is whole.
#pragma once

#include "acc/Program/Bundle.h"
#include "train/Options.h"

namespace acc::runtime {

/// Throws InputError if saving the model would replace a file that is no run's result, or the
/// source of this executable.
void refuseToReplaceInputs(const Options &options, const program::Bundle &bundle);

/// For --overwrite. The old model stays where it is, since --weights may name it. The checkpoints
/// and the log move aside. A run that `saves` a model marks even an empty folder as being replaced.
void beginReplacement(const std::filesystem::path &out, bool saves);

/// Whether the model in `out` only waits to be replaced.
bool isBeingReplaced(const std::filesystem::path &out);

/// Once the new model.safetensors is whole, and before the new ONNX file is written.
void finishReplacement(const std::filesystem::path &out);

} // namespace acc::runtime
