// A planned module, for a target that has its own compiler.
#pragma once

#include "acc/IR/Step.h"
#include "acc/Program/Program.h"

namespace acc {

program::Computation exportComputation(ModuleOp planned);

} // namespace acc
