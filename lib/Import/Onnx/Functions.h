// Model-local functions, which some exporters make of modules.
#pragma once

#include "Graph.h"

namespace acc::importer {

/// Replaces every call by the function's body. Throws InputError past the limits of Limits.h.
void inlineFunctions(onnx::ModelProto &model, StringRef file);

} // namespace acc::importer
