#include "Functions.h"

#include "Limits.h"
#include "Protos.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include "llvm/ADT/StringSet.h"

namespace acc::importer {

namespace {

using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;
using FunctionKey = std::tuple<std::string, std::string, std::string>;

/// One call: what the names and attributes inside the function stand for.
class Binding {
public:
  Binding(const onnx::FunctionProto &function, const onnx::NodeProto &call, std::string prefix)
      : function(function), call(call), prefix(std::move(prefix)) {
    for (auto [index, name] : llvm::enumerate(function.input()))
      names[name] =
          std::cmp_less(index, call.input_size()) ? call.input(static_cast<int>(index)) : "";
    for (auto [name, actual] : llvm::zip(function.output(), call.output()))
      if (!actual.empty() && !names.try_emplace(name, actual).second)
        forwarded.emplace_back(names[name], actual);
    names[""] = "";
  }

  onnx::NodeProto instantiate(onnx::NodeProto node) const {
    bind(node);
    return node;
  }

  /// An output that is also an input, or another output, needs a node to give it its name.
  void forwardOutputs(Nodes &body) const {
    for (const auto &[from, to] : forwarded) {
      onnx::NodeProto &node = *body.Add();
      node.set_op_type("Identity");
      node.add_input(from);
      node.add_output(to);
    }
  }

private:
  void rename(std::string &name) const {
    auto found = names.find(name);
    name = found == names.end() ? prefix + name : found->second;
  }

  void bind(onnx::NodeProto &node) const {
    if (!node.name().empty())
      node.set_name(prefix + node.name());
    for (auto *list : {node.mutable_input(), node.mutable_output()})
      for (std::string &name : *list)
        rename(name);
    // A graph that the caller passes is already in the caller's names, so it comes afterwards.
    forEachSubgraph(node, [&](onnx::GraphProto &graph) { bind(graph); });
    for (onnx::AttributeProto &attribute : *node.mutable_attribute()) {
      if (const onnx::AttributeProto *actual = referredBy(attribute)) {
        std::string name = attribute.name();
        attribute = *actual;
        attribute.set_name(name);
      }
    }
    eraseIf(*node.mutable_attribute(),
            [](auto &attribute) { return attribute.has_ref_attr_name(); });
  }

  void bind(onnx::GraphProto &graph) const {
    for (auto *list : {graph.mutable_input(), graph.mutable_output(), graph.mutable_value_info()})
      for (onnx::ValueInfoProto &value : *list)
        rename(*value.mutable_name());
    for (onnx::TensorProto &tensor : *graph.mutable_initializer())
      rename(*tensor.mutable_name());
    for (onnx::NodeProto &node : *graph.mutable_node())
      bind(node);
  }

  const onnx::AttributeProto *referredBy(const onnx::AttributeProto &reference) const {
    if (reference.has_ref_attr_name())
      for (const auto *list : {&call.attribute(), &function.attribute_proto()})
        for (const onnx::AttributeProto &actual : *list)
          if (actual.name() == reference.ref_attr_name())
            return &actual;
    return nullptr;
  }

  const onnx::FunctionProto &function;
  const onnx::NodeProto &call;
  std::string prefix;
  llvm::StringMap<std::string> names;
  std::vector<std::pair<std::string, std::string>> forwarded;
};

class Inliner {
public:
  Inliner(const onnx::ModelProto &model, StringRef file) : file(file) {
    for (const onnx::FunctionProto &function : model.functions())
      functions[{function.domain(), function.name(), function.overload()}] = &function;
  }

  void inlineInto(onnx::GraphProto &graph, int depth) {
    Nodes nodes;
    nodes.Swap(graph.mutable_node());
    for (onnx::NodeProto &node : nodes)
      append(std::move(node), *graph.mutable_node(), depth);
  }

private:
  void append(onnx::NodeProto node, Nodes &result, int depth) {
    if (depth > limit::nesting)
      throw InputError(text(file.str(), " nests functions more than ", limit::nesting,
                            " deep, or one calls itself, at '", node.op_type(), "'"));
    if (depth > 0)
      addedBytes += node.ByteSizeLong();
    if (++nodeCount > limit::nodes || addedBytes > limit::addedBytes)
      throw InputError(text(file.str(), " grows past ", limit::nodes, " nodes or ",
                            formatBytes(limit::addedBytes), " when its functions are inlined"));

    auto found = functions.find({node.domain(), node.op_type(), node.overload()});
    if (found == functions.end()) {
      forEachSubgraph(node, [&](onnx::GraphProto &graph) { inlineInto(graph, depth + 1); });
      return result.Add(std::move(node));
    }
    Binding binding(*found->second, node, text(node.op_type(), "#", ++calls, "/"));
    for (const onnx::NodeProto &inner : found->second->node())
      append(binding.instantiate(inner), result, depth + 1);
    binding.forwardOutputs(result);
  }

  StringRef file;
  std::map<FunctionKey, const onnx::FunctionProto *> functions;
  size_t nodeCount = 0, addedBytes = 0, calls = 0;
};

} // namespace

void inlineFunctions(onnx::ModelProto &model, StringRef file) {
  if (model.functions().empty())
    return;
  Inliner(model, file).inlineInto(*model.mutable_graph(), 0);
  llvm::StringSet<> domains;
  for (const onnx::OperatorSetIdProto &opset : model.opset_import())
    domains.insert(opset.domain());
  for (const onnx::FunctionProto &function : model.functions())
    for (const onnx::OperatorSetIdProto &opset : function.opset_import())
      if (domains.insert(opset.domain()).second)
        *model.add_opset_import() = opset;
  model.clear_functions();
}

} // namespace acc::importer
