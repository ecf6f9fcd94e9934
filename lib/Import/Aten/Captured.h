// The graph of ATen ops that Python hands over, for a PyTorch file or for a stretch of a script.
//
// It is one JSON object, which python/acc/capture/encoding.py writes:
//
//   inputs   [{name, type, shape}]. A size may be a name.
//   weights  [{name, type, shape, offset, kind, requires_grad, is_saved, aliases}]. Their elements
//            are in weights.bin.
//   modes    [{name, nodes, outputs}]: one without a name, or "training" and another.
//
// A node is {op, name, arguments, results}, and an argument a pair of its name and its value: a
// number, a word, {"ref": NAME}, {"float": "inf"} or the like, or a list of those and nulls.
#pragma once

#include "../Onnx/Graph.h"

namespace acc::importer::aten {

/// In the form that the importer walks, and that executables carry. Call.h reads its nodes.
onnx::ModelProto parseCaptured(std::string_view json);

} // namespace acc::importer::aten
