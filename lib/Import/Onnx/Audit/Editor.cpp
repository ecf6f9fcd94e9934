#include "Editor.h"

#include "../Limits.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

namespace acc::importer {

Editor::Editor(onnx::GraphProto &graph, const TensorReader &tensors)
    : edited(graph), tensors(tensors) {
  for (const onnx::ValueInfoProto &input : graph.input())
    names.insert(input.name());
  for (Tensor &tensor : *graph.mutable_initializer()) {
    names.insert(tensor.name());
    byName[tensor.name()] = &tensor;
  }
  for (onnx::ValueInfoProto &value : *graph.mutable_value_info())
    descriptions[value.name()] = &value;
  for (onnx::NodeProto &node : *graph.mutable_node()) {
    fileNodes.push_back(&node);
    walkNodes(node, [&](onnx::NodeProto &nested) { index(nested); });
  }
}

void Editor::index(onnx::NodeProto &node) {
  for (int slot = 0; slot < node.input_size(); ++slot)
    uses[node.input(slot)].push_back({&node, slot});
  for (const std::string &output : node.output()) {
    names.insert(output);
    producers[output] = &node;
  }
}

std::vector<Tensor *> Editor::initializers() const {
  std::vector<Tensor *> all;
  for (Tensor &tensor : *edited.mutable_initializer())
    if (!tensor.name().empty())
      all.push_back(&tensor);
  return all;
}

std::vector<Use> Editor::usesOf(StringRef name) const {
  std::vector<Use> found = uses.lookup(name);
  std::erase_if(found, [&](Use use) { return use.value() != name || removed.contains(use.node); });
  return found;
}

std::string Editor::freshName(const std::string &like) {
  std::string name = like;
  for (size_t number = names.size(); !names.insert(name).second; ++number)
    name = text(like, "_", number);
  return name;
}

onnx::ValueInfoProto &Editor::describe(const std::string &name) {
  onnx::ValueInfoProto *&description = descriptions[name];
  if (!description) {
    description = edited.add_value_info();
    description->set_name(name);
  }
  return *description;
}

StringRef Editor::note(StringRef name, StringRef key) const {
  const onnx::ValueInfoProto *description = descriptions.lookup(name);
  return description ? metadata(*description, key) : "";
}

void Editor::setNote(const std::string &name, StringRef key, StringRef value) {
  std::string kept = value.str(); // It may lie in the entry that goes.
  onnx::ValueInfoProto &description = describe(name);
  eraseIf(*description.mutable_metadata_props(), [&](auto &entry) { return entry.key() == key; });
  addMetadata(description, key, kept);
}

void Editor::addAlias(const std::string &name, const std::string &alias) {
  names.insert(alias);
  if (llvm::none_of(describe(name).metadata_props(), [&](const auto &entry) {
        return entry.key() == key::alias && entry.value() == alias;
      }))
    addMetadata(describe(name), key::alias, alias);
}

std::optional<std::string> Editor::contentsOf(const Tensor &tensor) const {
  constexpr int64_t mostInspected = 1 << 22;
  if (product(dimsOf(tensor)) > mostInspected || !tensors.has(tensor))
    return std::nullopt;
  return tensors.stored(tensor, 0, product(dimsOf(tensor)));
}

bool Editor::startsLikeTranspose(const Tensor &matrix, const Tensor &table) const {
  constexpr int64_t mostCompared = 64;
  if (matrix.dims_size() != 2 || dimsOf(table) != Shape{matrix.dims(1), matrix.dims(0)} ||
      product(dimsOf(table)) == 0 || !tensors.has(matrix) || !tensors.has(table))
    return false;
  return llvm::all_of(llvm::seq(std::min(table.dims(0), mostCompared)), [&](int64_t row) {
    return tensors.stored(matrix, row, 1) == tensors.stored(table, row * table.dims(1), 1);
  });
}

Tensor &Editor::add(const std::string &name, StringRef kind, int32_t type, ArrayRef<int64_t> shape,
                    std::string bytes) {
  Tensor tensor;
  tensor.set_data_type(type);
  tensor.mutable_dims()->Add(shape.begin(), shape.end());
  tensor.set_raw_data(std::move(bytes));
  return copy(tensor, name, kind);
}

Tensor &Editor::copy(const Tensor &tensor, const std::string &name, StringRef kind) {
  copiedBytes += tensor.ByteSizeLong();
  if (copiedBytes > limit::addedBytes)
    throw InputError(text("separating the tensors that the exporter merged takes more than ",
                          formatBytes(limit::addedBytes)));
  Tensor &made = *edited.add_initializer() = tensor;
  adopt(made, name, kind);
  return made;
}

void Editor::lift(onnx::NodeProto &constant) {
  Tensor &made = *edited.add_initializer();
  made.Swap(constant.mutable_attribute(0)->mutable_t());
  removeNode(constant);
  adopt(made, constant.output(0), "");
}

std::string Editor::addIntegers(const std::string &like, ArrayRef<int64_t> values) {
  std::string bytes(reinterpret_cast<const char *>(values.data()), values.size() * sizeof(int64_t));
  return add(freshName(like), kind::constant, Tensor::INT64, std::ssize(values), bytes).name();
}

Tensor &Editor::release(Tensor &tensor) {
  byName.erase(tensor.name());
  released.insert(tensor.name());
  tensor.clear_name();
  return tensor;
}

void Editor::adopt(Tensor &tensor, const std::string &name, StringRef kind) {
  tensor.set_name(name);
  names.insert(name);
  byName[name] = &tensor;
  describe(name).clear_type();
  if (!kind.empty())
    setNote(name, key::kind, kind);
}

onnx::NodeProto &Editor::addNode(onnx::NodeProto node) {
  onnx::NodeProto &made = *edited.add_node() = std::move(node);
  unplaced.insert(&made);
  index(made);
  return made;
}

onnx::NodeProto &Editor::addNode(StringRef op, ArrayRef<std::string> inputs,
                                 const std::string &output) {
  onnx::NodeProto node;
  node.set_op_type(op.str());
  for (const std::string &input : inputs)
    node.add_input(input);
  node.add_output(output);
  return addNode(std::move(node));
}

void Editor::removeNode(onnx::NodeProto &node) {
  removed.insert(&node);
  for (const std::string &output : node.output())
    producers.erase(output);
}

void Editor::setInput(Use use, const std::string &name) {
  if (use.index == use.node->input_size())
    use.node->add_input();
  use.node->set_input(use.index, name);
  uses[name].push_back(use);
}

void Editor::finish() {
  google::protobuf::RepeatedPtrField<onnx::NodeProto> ordered;
  // Depth first, without recursion: a node stays pending until its new producers are placed.
  std::vector<onnx::NodeProto *> pending;
  auto require = [&](const std::string &name) {
    if (onnx::NodeProto *producer = producerOf(name); producer && unplaced.erase(producer))
      pending.push_back(producer);
    else
      return false;
    return true;
  };
  auto place = [&] {
    while (!pending.empty()) {
      onnx::NodeProto *node = pending.back();
      bool waits = false;
      walkNodes(*node, [&](onnx::NodeProto &nested) {
        waits = waits || llvm::any_of(nested.input(), require);
      });
      if (!waits) {
        ordered.Add(std::move(*node));
        pending.pop_back();
      }
    }
  };
  for (onnx::NodeProto *node : fileNodes) {
    if (!removed.contains(node))
      pending.push_back(node);
    place();
  }
  for (const onnx::ValueInfoProto &output : edited.output())
    if (require(output.name()))
      place();
  edited.mutable_node()->Swap(&ordered);

  eraseIf(*edited.mutable_initializer(), [](Tensor &tensor) { return tensor.name().empty(); });
  eraseIf(*edited.mutable_input(), [&](auto &input) { return released.contains(input.name()); });
}

int64_t integerOf(const onnx::NodeProto &node, StringRef attribute) {
  for (const onnx::AttributeProto &candidate : node.attribute())
    if (candidate.name() == attribute)
      return candidate.i();
  return 0;
}

} // namespace acc::importer
