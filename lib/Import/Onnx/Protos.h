// Small helpers for ONNX's messages.
#pragma once

#include "Graph.h"

namespace acc::importer {

inline bool isStandard(StringRef domain) { return domain.empty() || domain == "ai.onnx"; }

/// acc's own reading of a TorchScript or .pt2 file, which has lost nothing and never was ONNX.
inline bool carriesAten(const onnx::ModelProto &model) {
  auto isAten = [](const auto &part) { return part.domain() == "aten"; };
  return llvm::any_of(model.opset_import(), isAten) || llvm::any_of(model.graph().node(), isAten);
}

/// The path and the class of the innermost module that made the node. The record is like
/// ": Model/net.fc: Linear/linear: aten.linear".
inline std::pair<StringRef, StringRef> moduleOf(const onnx::NodeProto &node) {
  StringRef modules = metadata(node, key::modulePath).rsplit('/').first;
  return modules.substr(modules.rfind('/') + 1).split(": ");
}

template <typename Message, typename Predicate>
void eraseIf(google::protobuf::RepeatedPtrField<Message> &field, Predicate predicate) {
  field.erase(std::remove_if(field.begin(), field.end(), predicate), field.end());
}

template <typename Proto>
void addMetadata(Proto &proto, StringRef key, StringRef value) {
  onnx::StringStringEntryProto &entry = *proto.add_metadata_props();
  entry.set_key(key.str());
  entry.set_value(value.str());
}

/// Visits the graphs in a node's attributes, such as the branches of an If.
inline void forEachSubgraph(onnx::NodeProto &node, function_ref<void(onnx::GraphProto &)> visit) {
  for (onnx::AttributeProto &attribute : *node.mutable_attribute()) {
    if (attribute.has_g())
      visit(*attribute.mutable_g());
    for (onnx::GraphProto &graph : *attribute.mutable_graphs())
      visit(graph);
  }
}

/// Visits a node, and then all the nodes inside it.
inline void walkNodes(onnx::NodeProto &node, function_ref<void(onnx::NodeProto &)> visit) {
  visit(node);
  forEachSubgraph(node, [&](onnx::GraphProto &graph) {
    for (onnx::NodeProto &nested : *graph.mutable_node())
      walkNodes(nested, visit);
  });
}

/// The first dimension of the inputs, if one of them fixes it.
inline std::optional<int64_t> fixedBatchOf(const onnx::GraphProto &graph) {
  for (const onnx::ValueInfoProto *input : userInputs(graph))
    if (!input->type().tensor_type().shape().dim().empty() && symbolOf(*input, 0).empty())
      return input->type().tensor_type().shape().dim(0).dim_value();
  return std::nullopt;
}

} // namespace acc::importer
