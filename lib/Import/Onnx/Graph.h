// Turns an ONNX graph into a module.
#pragma once

#include "Tensors.h"

namespace acc::importer {

/// What an initializer becomes: state of this kind, or, without one, a constant in the IR.
struct Role {
  std::optional<StateKind> kind;
  /// The other names of a tied tensor.
  std::vector<std::string> aliases;
  bool isUnsaved = false;
};
using Roles = std::map<std::string, Role>;

/// The graph's inputs that are neither initializers nor absent.
std::vector<const onnx::ValueInfoProto *> userInputs(const onnx::GraphProto &graph);

/// The name of an input's symbolic dimension, or "" if it is fixed.
std::string symbolOf(const onnx::ValueInfoProto &input, int dim);

/// The value of a metadata key of a node or value, or "".
template <typename Proto>
StringRef metadata(const Proto &proto, StringRef key) {
  for (const onnx::StringStringEntryProto &entry : proto.metadata_props())
    if (entry.key() == key)
      return entry.value();
  return "";
}

namespace key {
inline constexpr StringLiteral modulePath = "namespace";
inline constexpr StringLiteral fxNode = "pkg.torch.onnx.fx_node";
/// On an initializer's value_info: "False" for a frozen parameter; and one entry for each alias.
inline constexpr StringLiteral requiresGrad = "acc.requires_grad";
inline constexpr StringLiteral alias = "acc.alias";
inline constexpr StringLiteral unsaved = "acc.unsaved";
/// On an input that the data does not give: it is empty along the dimension of this number, and
/// else false.
inline constexpr StringLiteral absent = "acc.absent";
/// On a Gather: the row that gets no gradient.
inline constexpr StringLiteral paddingIndex = "acc.padding_idx";
/// On the nodes and outputs of a model that has a graph for each mode: "training"; and then
/// "evaluation", or "prediction" if that graph lacks the loss.
inline constexpr StringLiteral mode = "acc.mode";
} // namespace key

/// Throws one InputError that lists every op that cannot be imported.
void checkOps(const onnx::GraphProto &graph, StringRef file);

/// Null after reporting an error at the node.
OwningOpRef<ModuleOp> importGraph(const onnx::ModelProto &model, const Roles &roles,
                                  const TensorReader &tensors, const Specialisation &wanted,
                                  MLIRContext &context);

} // namespace acc::importer
