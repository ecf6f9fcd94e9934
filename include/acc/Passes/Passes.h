// The compiler's passes. Passes.td describes each.
#pragma once

#include "acc/IR/Builder.h"
#include "acc/IR/Module.h"

#include "mlir/Pass/Pass.h"

namespace acc {

/// The name of the mesh axis along which a strategy splits the batch.
inline StringRef dataAxisOf(StringRef strategy) { return strategy == "fsdp" ? "fsdp" : "dp"; }

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "acc/Passes/Passes.h.inc"

} // namespace acc
