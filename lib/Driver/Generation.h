// From a planned main function to a whole program.
#pragma once

#include "Model.h"

#include "acc/Program/Program.h"

namespace acc {

/// Compiles evaluation and prediction beside `main`, and generates the kernels of all.
program::Program generateProgram(Model &model, ModuleOp main, const Options &options);

} // namespace acc
