// What python/acc/script needs to know of a compiled function, to call it.
#pragma once

#include "Json.h"

#include "acc/IR/Step.h"
#include "acc/Program/Program.h"

namespace acc {

llvm::json::Object describeScriptFunction(ModuleOp module, const program::Program &program);

} // namespace acc
