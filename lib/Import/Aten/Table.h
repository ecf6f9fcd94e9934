// The importers of PyTorch's own ops.
#pragma once

#include "../Onnx/Node.h"

namespace acc::importer {

void addAtenOps(OpTable &table);

} // namespace acc::importer
