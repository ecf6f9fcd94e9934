// What a run needs in order to write its model as ONNX again, with the trained weights.
#pragma once

#include "Graph.h"

namespace acc::importer {

/// The sections `onnxModel` and `onnxTensorPrefix` of an executable.
std::map<std::string, std::string> sectionsForWritingBack(onnx::ModelProto model,
                                                          const Roles &roles);

} // namespace acc::importer
