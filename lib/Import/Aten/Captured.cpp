#include "Captured.h"

#include "../Onnx/Audit/Audit.h"
#include "../Onnx/Protos.h"

#include "acc/Support/Json.h"
#include "acc/Support/Text.h"

namespace acc::importer::aten {
namespace {

using Tensor = onnx::TensorProto;
using Attribute = onnx::AttributeProto;

int32_t typeNamed(const std::string &name) {
  static const std::map<std::string, int32_t> types{
      {"bool", Tensor::BOOL},       {"uint8", Tensor::UINT8},       {"int8", Tensor::INT8},
      {"int16", Tensor::INT16},     {"int32", Tensor::INT32},       {"int64", Tensor::INT64},
      {"float16", Tensor::FLOAT16}, {"bfloat16", Tensor::BFLOAT16}, {"float32", Tensor::FLOAT},
      {"float64", Tensor::DOUBLE}};
  return types.at(name);
}

bool isFloat(const Json &value) { return value.is_number_float() || value.contains("float"); }
bool isNumber(const Json &value) {
  return isFloat(value) || value.is_number() || value.is_boolean();
}
Json listOf(const Json &value) { return value.is_array() ? value : Json::array({value}); }

template <typename Number>
void append(std::string &bytes, const Json &value) {
  auto number = value.is_object()
                    ? static_cast<Number>(std::stod(value["float"].get<std::string>()))
                : value.is_boolean() ? static_cast<Number>(value.get<bool>())
                                     : value.get<Number>();
  bytes.append(reinterpret_cast<const char *>(&number), sizeof number);
}

Attribute &addAttribute(onnx::NodeProto &node, const std::string &name,
                        Attribute::AttributeType type) {
  Attribute &attribute = *node.add_attribute();
  attribute.set_name(name);
  attribute.set_type(type);
  return attribute;
}

/// A number, or a list of them, as a tensor.
void addNumbers(onnx::NodeProto &node, const std::string &name, const Json &value) {
  Tensor &tensor = *addAttribute(node, name, Attribute::TENSOR).mutable_t();
  Json items = listOf(value);
  if (value.is_array())
    tensor.add_dims(std::ssize(items));
  bool areFlags = !items.empty() && llvm::all_of(items, std::mem_fn(&Json::is_boolean));
  bool areFloats = llvm::any_of(items, isFloat);
  tensor.set_data_type(areFlags ? Tensor::BOOL : areFloats ? Tensor::DOUBLE : Tensor::INT64);
  std::string &bytes = *tensor.mutable_raw_data();
  for (const Json &item : items)
    (areFlags ? append<bool> : areFloats ? append<double> : append<int64_t>)(bytes, item);
}

/// It follows a Constant for each number in a list that also has symbolic sizes.
void addNode(onnx::GraphProto &graph, const Json &given) {
  onnx::NodeProto node;
  std::string op = given["op"];
  node.set_domain(op.substr(0, op.find('.')));
  node.set_op_type(op.substr(op.find('.') + 1));
  node.set_name(given["name"].get<std::string>());
  for (std::string result : given["results"])
    node.add_output(result);
  Attribute &owners = addAttribute(node, "inputs", Attribute::STRINGS);
  for (const Json &argument : given["arguments"]) {
    std::string name = argument[0];
    const Json &value = argument[1];
    if (value.is_string()) {
      addAttribute(node, name, Attribute::STRING).set_s(value.get<std::string>());
    } else if (value.contains("nodes")) {
      onnx::GraphProto &body = *addAttribute(node, name, Attribute::GRAPH).mutable_g();
      for (std::string input : value["inputs"])
        body.add_input()->set_name(input);
      for (const Json &inner : value["nodes"])
        addNode(body, inner);
      for (std::string output : value["outputs"])
        body.add_output()->set_name(output);
    } else if (Json items = listOf(value); llvm::all_of(items, isNumber)) {
      addNumbers(node, name, value);
    } else {
      for (const Json &item : items) {
        owners.add_strings(name);
        node.add_input(isNumber(item)     ? text(node.name(), ':', node.input_size() + 1)
                       : item.is_object() ? item.value("ref", "")
                                          : "");
        if (!isNumber(item))
          continue;
        onnx::NodeProto &constant = *graph.add_node();
        constant.set_op_type("Constant");
        constant.add_output(*node.input().rbegin());
        addNumbers(constant, "value", item);
      }
    }
  }
  *graph.add_node() = std::move(node);
}

void addMode(onnx::GraphProto &graph, const Json &mode) {
  int firstNode = graph.node_size();
  int firstOutput = graph.output_size();
  for (const Json &node : mode["nodes"])
    addNode(graph, node);
  for (std::string output : mode["outputs"])
    graph.add_output()->set_name(output);
  if (std::string name = mode["name"]; !name.empty()) {
    for (onnx::NodeProto &node : llvm::drop_begin(*graph.mutable_node(), firstNode))
      addMetadata(node, key::mode, name);
    for (onnx::ValueInfoProto &output : llvm::drop_begin(*graph.mutable_output(), firstOutput))
      addMetadata(output, key::mode, name);
  }
}

void addInput(onnx::GraphProto &graph, const Json &given) {
  onnx::ValueInfoProto &input = *graph.add_input();
  input.set_name(given["name"].get<std::string>());
  auto &type = *input.mutable_type()->mutable_tensor_type();
  type.set_elem_type(typeNamed(given["type"]));
  onnx::TensorShapeProto &shape = *type.mutable_shape();
  for (const Json &size : given["shape"])
    size.is_string() ? shape.add_dim()->set_dim_param(size.get<std::string>())
                     : shape.add_dim()->set_dim_value(size);
}

void addWeight(onnx::GraphProto &graph, const Json &given) {
  Tensor &tensor = *graph.add_initializer();
  tensor.set_name(given["name"].get<std::string>());
  tensor.set_data_type(typeNamed(given["type"]));
  for (int64_t size : given["shape"])
    tensor.add_dims(size);
  tensor.set_data_location(Tensor::EXTERNAL);
  for (const auto &[name, value] :
       {std::pair("location", text("weights.bin")), {"offset", given["offset"].dump()}}) {
    onnx::StringStringEntryProto &entry = *tensor.add_external_data();
    entry.set_key(name);
    entry.set_value(value);
  }

  onnx::ValueInfoProto &about = *graph.add_value_info();
  about.set_name(tensor.name());
  addMetadata(about, key::kind, given["kind"].get<std::string>());
  addMetadata(about, key::requiresGrad, given["requires_grad"] ? "True" : "False");
  if (!given["is_saved"])
    addMetadata(about, key::unsaved, "True");
  for (std::string alias : given["aliases"])
    addMetadata(about, key::alias, alias);
}

} // namespace

onnx::ModelProto parseCaptured(std::string_view json) {
  constexpr int64_t irVersion = 10, opset = 23;
  const Json given = Json::parse(json);
  onnx::ModelProto model;
  model.set_ir_version(irVersion);
  model.add_opset_import()->set_version(opset);
  model.add_opset_import()->set_domain("aten");
  for (auto [name, add] :
       {std::pair("inputs", &addInput), {"weights", &addWeight}, {"modes", &addMode}})
    for (const Json &entry : given.at(name))
      add(*model.mutable_graph(), entry);
  return model;
}

} // namespace acc::importer::aten
