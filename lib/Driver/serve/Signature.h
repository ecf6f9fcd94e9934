// What a script needs to know of a compiled function, to call it.
#pragma once

#include "acc/IR/Step.h"
#include "acc/Program/Program.h"
#include "acc/Support/Json.h"

namespace acc {

/// The names of its `inputs` and `results`, and its `state`, each in the order of a call.
Json describeSignature(ModuleOp module, const program::Program &program);

/// For an entry of `attr::forms`.
Json describeForm(ArrayAttr form);

} // namespace acc
