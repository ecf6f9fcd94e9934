#include "WriteBack.h"

#include "Protos.h"

#include "acc/Program/Bundle.h"
#include "acc/Support/Text.h"

namespace acc::importer {

std::map<std::string, std::string> sectionsForWritingBack(onnx::ModelProto model,
                                                          const Roles &roles) {
  std::map<std::string, std::string> sections;
  onnx::GraphProto &graph = *model.mutable_graph();
  auto isState = [&](const auto &value) {
    auto role = roles.find(value.name());
    return role != roles.end() && role->second.kind;
  };
  for (const onnx::TensorProto &tensor : llvm::make_filter_range(graph.initializer(), isState))
    sections[text(program::section::onnxTensorPrefix, tensor.name())] = tensor.SerializeAsString();
  eraseIf(*graph.mutable_initializer(), isState);
  for (onnx::ValueInfoProto &input : *graph.mutable_input())
    eraseIf(*input.mutable_metadata_props(),
            [](auto &entry) { return entry.key() == key::absent; });
  sections[std::string(program::section::onnxModel)] = model.SerializeAsString();
  return sections;
}

} // namespace acc::importer
