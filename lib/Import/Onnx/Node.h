// One ONNX node, as its op's importer sees it. Whatever is wrong with it throws InputError.
#pragma once

#include "FileTypes.h"
#include "Graph.h"

#include "acc/IR/Builder.h"
#include "acc/IR/Evaluate.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include "llvm/ADT/StringSet.h"

namespace acc::importer {

/// What the nodes of one graph share.
struct Scope {
  Builder &b;
  const TensorReader &tensors;
  int64_t opset = 0;
  /// Builds an initializer's value at its first use, so that weights stand beside their layers.
  std::function<Value(const std::string &)> materialize;

  llvm::StringMap<Value> values;
  llvm::StringMap<SmallVector<Value>> sequences;
  /// Of the values and sequences whose element type does not tell.
  llvm::StringMap<FileType> fileTypes;
  /// The values that are Python's numbers, which take the type of the tensors that they meet.
  llvm::StringSet<> numbers;
  Evaluator evaluator;
  int64_t randomStreams = 0;
  /// Dropout nodes that do not say whether they are in training mode.
  int64_t unmarkedDropouts = 0;

  /// Imports the nodes of a branch, or of one turn of a loop.
  std::function<void(const onnx::GraphProto &)> importSubgraph;

  bool training = true;
  /// Where PyTorch and ONNX disagree about an op, the file's producer decides.
  bool isFromPyTorch = false;
  /// The latest value of each buffer that the forward pass changes.
  std::map<std::string, Value> updatedBuffers;

  Value find(const std::string &name);
  /// The buffer of which `value` is the first or the latest value, or "".
  std::string bufferOf(Value value) const;
  /// In training, gives that buffer its next value. Anything but a buffer is left alone.
  void updateBuffer(Value old, Value updated);
};

class Node {
public:
  Node(const onnx::NodeProto &proto, Scope &scope) : proto(proto), scope(scope), b(scope.b) {}

  const onnx::NodeProto &proto;
  Scope &scope;
  Builder &b;

  template <typename... Parts>
  void require(bool condition, const Parts &...parts) const {
    if (!condition)
      throw InputError(text(parts...));
  }

  bool has(int index) const { return index < proto.input_size() && !proto.input(index).empty(); }
  Expr input(int index);
  /// In the type of input 0, if that holds floats too.
  Expr floats(int index);
  Expr integers(int index);
  SmallVector<Value> allInputs();
  /// All inputs, checked to have one type and shapes that broadcast.
  SmallVector<Value> alikeInputs();
  /// Checks that NumPy's rules broadcast `x` to exactly `shape`, and does it.
  Expr broadcastTo(Value x, ArrayRef<int64_t> shape);
  SmallVector<Value> &sequence(int index);

  FileType fileTypeOf(int index);
  /// Casts `x`, which becomes the first output.
  Expr castResult(Value x, FileType from, FileType to);
  /// Gives the outputs their types in the file, and wraps them. Unless it was cast, each has the
  /// type of the first input that is computed as it is.
  void settleTypes();

  /// An input that must be known when compiling.
  SmallVector<int64_t> knownIntegers(int index);
  SmallVector<double> knownNumbers(int index);
  double knownNumber(int index);
  /// A list that newer opsets take as an input and older ones as an attribute.
  std::optional<SmallVector<int64_t>> list(int index, StringRef name);

  const onnx::AttributeProto *attribute(StringRef name) const;
  int64_t integer(StringRef name, int64_t absent) const;
  double number(StringRef name, double absent) const;
  std::string word(StringRef name, StringRef absent) const;

  /// Counts a negative axis from the end, and checks it.
  int64_t axis(int64_t given, int64_t rank) const;
  /// Sorted and distinct.
  Dims axes(ArrayRef<int64_t> given, int64_t rank) const;

  /// Ties dimension `dim` of `x` to the run-time value of `sizes[index]`, which may follow the
  /// batch.
  Expr sizedBy(Value x, int64_t dim, Value sizes, int64_t index);

  /// The call to PyTorch that the exporter recorded for the node, or "".
  StringRef torchCall() const { return metadata(proto, key::fxNode); }
  /// A positional argument of that call as text, if it is a call of `op` and has one; else "".
  StringRef torchArgument(StringRef op, size_t index) const;

  /// Imports an ONNX op, of the newest opset, as a part of this node. A null input is an absent
  /// one.
  SmallVector<Value> call(StringRef op, ArrayRef<Value> inputs,
                          ArrayRef<onnx::AttributeProto> attributes = {}, int outputs = 1);

  bool wants(int index) const {
    return index < proto.output_size() && !proto.output(index).empty();
  }
  void setOutput(int index, Value value);

  /// Of the outputs that are computed in that type's element, if the op states it.
  std::optional<FileType> resultType;

private:
  FileType inheritedType(Type element);
};

onnx::AttributeProto integerAttribute(StringRef name, int64_t value);
onnx::AttributeProto integersAttribute(StringRef name, ArrayRef<int64_t> values);
onnx::AttributeProto numberAttribute(StringRef name, double value);
onnx::AttributeProto wordAttribute(StringRef name, StringRef value);

/// Puts back, with a size of 1, the `dims` that a reduction of `x` took away.
Expr withReducedDims(Builder &b, Value reduced, Value x, ArrayRef<int64_t> dims);
/// As in PyTorch's norms, the gradient at zero is zero.
Expr root(Builder &b, Expr x, double order = 2);
/// Rows that `indices` took from a table, of which the row `padding` gets no gradient.
Expr withoutGradientAt(Builder &b, Expr rows, Expr indices, double padding);

/// Returns the first output, or null if it set its outputs itself.
using Importer = std::function<Value(Node &)>;
using OpTable = std::map<std::string, Importer>;

/// Every op that can be imported.
const OpTable &opTable();

void addElementwiseOps(OpTable &table);
void addShapeOps(OpTable &table);
void addIndexingOps(OpTable &table);
void addReductionOps(OpTable &table);
void addProductOps(OpTable &table);
void addLayerOps(OpTable &table);
void addWindowOps(OpTable &table);
void addResizeOps(OpTable &table);
void addRecurrentOps(OpTable &table);
void addControlOps(OpTable &table);
void addAttentionOps(OpTable &table);

} // namespace acc::importer
