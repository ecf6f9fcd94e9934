// A graph under repair: its values by name, and edits that keep it valid.
#pragma once

#include "../Protos.h"
#include "Audit.h"

#include "llvm/ADT/StringSet.h"

namespace acc::importer {

using Tensor = onnx::TensorProto;

struct Use {
  onnx::NodeProto *node = nullptr;
  int index = 0;

  const std::string &value() const { return node->input(index); }
  bool is(StringRef op, int slot) const { return node->op_type() == op && index == slot; }
};

/// Pointers to nodes and tensors stay valid until `finish`.
class Editor {
public:
  Editor(onnx::GraphProto &graph, const TensorReader &tensors);

  const onnx::GraphProto &graph() const { return edited; }
  /// The file's own nodes.
  ArrayRef<onnx::NodeProto *> nodes() const { return fileNodes; }
  std::vector<Tensor *> initializers() const;
  Tensor *initializer(StringRef name) const { return byName.lookup(name); }
  onnx::NodeProto *producerOf(StringRef name) const { return producers.lookup(name); }
  std::vector<Use> usesOf(StringRef name) const;
  bool isTaken(StringRef name) const { return names.contains(name); }
  std::string freshName(const std::string &like);

  /// A metadata entry of a value, or "".
  StringRef note(StringRef name, StringRef key) const;
  void setNote(const std::string &name, StringRef key, StringRef value);
  void addAlias(const std::string &name, const std::string &alias);

  /// The elements as the file stores them. Nothing if there are too many to look at.
  std::optional<std::string> contentsOf(const Tensor &tensor) const;
  /// Whether `table`, transposed, starts with the same row as `matrix`.
  bool startsLikeTranspose(const Tensor &matrix, const Tensor &table) const;
  const TensorReader &reader() const { return tensors; }

  /// `name` must not be taken.
  Tensor &add(const std::string &name, StringRef kind, int32_t type, ArrayRef<int64_t> shape,
              std::string bytes);
  Tensor &copy(const Tensor &tensor, const std::string &name, StringRef kind);
  /// Replaces a Constant node by an initializer of its name.
  void lift(onnx::NodeProto &constant);
  /// Returns the name of a new constant.
  std::string addIntegers(const std::string &like, ArrayRef<int64_t> values);
  /// Takes the tensor from its uses, which a new node must then serve. It has no name until
  /// `adopt`.
  Tensor &release(Tensor &tensor);
  void adopt(Tensor &tensor, const std::string &name, StringRef kind);

  /// The node will stand just before the first use of its results.
  onnx::NodeProto &addNode(onnx::NodeProto node);
  onnx::NodeProto &addNode(StringRef op, ArrayRef<std::string> inputs, const std::string &output);
  void removeNode(onnx::NodeProto &node);
  void setInput(Use use, const std::string &name);

  /// Puts the nodes in order, and drops what was released or removed.
  void finish();

private:
  void index(onnx::NodeProto &node);
  onnx::ValueInfoProto &describe(const std::string &name);

  onnx::GraphProto &edited;
  const TensorReader &tensors;
  std::vector<onnx::NodeProto *> fileNodes;
  DenseSet<const onnx::NodeProto *> unplaced, removed;
  llvm::StringSet<> names, released;
  llvm::StringMap<Tensor *> byName;
  llvm::StringMap<onnx::NodeProto *> producers;
  llvm::StringMap<onnx::ValueInfoProto *> descriptions;
  /// May list uses that have since moved to another value.
  llvm::StringMap<std::vector<Use>> uses;
  size_t copiedBytes = 0;
};

/// An integer attribute, or 0.
int64_t integerOf(const onnx::NodeProto &node, StringRef attribute);
inline Shape dimsOf(const Tensor &tensor) { return {tensor.dims().begin(), tensor.dims().end()}; }

} // namespace acc::importer
