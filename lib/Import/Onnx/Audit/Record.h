// What PyTorch's exporter records of the model: its signature, and the call behind each node.
#pragma once

#include "Editor.h"

namespace acc::importer {

/// A parameter or buffer of the original model.
struct Entry {
  std::string name;
  bool isParameter = false;
  /// Whether `state_dict` has it.
  bool isSaved = false;
  /// Whether a call has it as an argument.
  bool isPassed = false;

  StringRef kind() const { return isParameter ? kind::parameter : kind::buffer; }
};

/// A call to PyTorch. It may have become several nodes.
struct Call {
  /// Such as "linear".
  std::string op;
  /// The arguments that are tensors, by name, or `noTensor`.
  std::vector<std::string> arguments;
  int nodes = 0;
};
inline constexpr StringRef noTensor = "None";

class Record {
public:
  explicit Record(const Editor &editor);

  /// Empty if the file has no record.
  ArrayRef<Entry> entries() const { return all; }
  const Entry *named(StringRef name) const { return find(byName, name); }
  const Entry *passedAs(StringRef argument) const { return find(byArgument, argument); }

  const Call &callOf(const onnx::NodeProto &node) const;
  /// The argument that an input stands for: `noTensor` if the exporter made it up, "" if unknown.
  StringRef argumentOf(Use use) const;
  /// Whether an argument is still a value of the graph.
  bool survives(StringRef argument) const;

  /// The names of all the values that the optimiser folded into an initializer.
  SmallVector<StringRef> foldedInto(StringRef name) const;
  /// The parameters among them.
  SmallVector<const Entry *> parametersIn(StringRef name) const;

private:
  void readSignature(StringRef signature);
  const Entry *find(const llvm::StringMap<size_t> &index, StringRef key) const;

  const Editor &editor;
  std::vector<Entry> all;
  llvm::StringMap<size_t> byName, byArgument;
  llvm::StringSet<> inputs;
  llvm::StringMap<Call> calls;
};

namespace key {
inline constexpr StringLiteral foldedFrom = "pkg.onnxscript.optimizer.folded_from";
} // namespace key

} // namespace acc::importer
