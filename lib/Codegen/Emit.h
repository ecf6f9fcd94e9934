// Reading a planned module in the program's terms.
#pragma once

#include "acc/Codegen/Codegen.h"
#include "acc/IR/DTypes.h"

namespace acc::codegen {

program::Address addressOf(Operation *op, size_t index);
program::Address addressOf(Value value);
int64_t axisNumber(ModuleOp module, StringRef name);

/// Generates the function's kernels and instructions.
LogicalResult emitInstructions(ModuleOp module, const Target &target,
                               const std::filesystem::path &dumpFolder,
                               program::Function &function);

} // namespace acc::codegen
