// From a planned main function to a whole program.
#pragma once

#include "Model.h"
#include "Options.h"

#include "acc/Program/Program.h"

namespace acc {

/// Compiles evaluation and prediction beside a model's training step, and generates the kernels of
/// all.
program::Program generateProgram(Model &model, ModuleOp main, FunctionKind kind,
                                 const Options &options);

} // namespace acc
