// Writing the executable.
#pragma once

#include "Options.h"

#include "acc/Import/Source.h"
#include "acc/Program/Bundle.h"
#include "acc/Program/Program.h"

namespace acc {

/// The runtime beside acc-compile. Throws InputError if the target's was not built.
std::filesystem::path findRuntime(const std::string &target);

/// The state whose first value the executable will hold. Warns of any that the file lacks.
SmallVector<StateOp> findWeights(ModuleOp module, const Source &source);

void writeExecutable(const Options &options, const Source &source, ArrayRef<StateOp> weights,
                     const program::Program &program);

} // namespace acc
