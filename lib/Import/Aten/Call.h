// One call of an ATen op, as Captured.cpp has written it.
//
// Arguments go by their names in the op's schema, so one importer serves all overloads. A constant
// is an attribute. Anything else is an input, or several for a list, and the attribute `inputs`
// names the argument of each. An argument that is None is absent. Two more attributes are flags:
// `in_place`, and `gives_number` for a result that is one of Python's numbers.
#pragma once

#include "../Onnx/Node.h"

namespace acc::importer::aten {

using Attributes = ArrayRef<onnx::AttributeProto>;

class Call {
public:
  explicit Call(Node &node) : node(node), b(node.b) {}

  Node &node;
  Builder &b;

  template <typename... Parts>
  void require(bool condition, const Parts &...parts) const {
    node.require(condition, parts...);
  }

  bool has(StringRef name) const;
  /// A number is a tensor without dimensions, and if it is a float, of `floatType`.
  Expr tensor(StringRef name) { return adapted(exact(name)); }
  /// The same, but a number keeps all its digits.
  Expr exact(StringRef name);
  /// Converts integers, as PyTorch does for an op such as `sin`.
  Expr floats(StringRef name) { return b.convert(tensor(name), floatType()); }
  /// Null if absent.
  Value optional(StringRef name) { return has(name) ? Value(tensor(name)) : Value(); }
  /// A list, in which None is null.
  SmallVector<Value> tensors(StringRef name);
  /// The operand that schemas call `self` or `input`.
  Expr self() { return tensor(has("input") ? "input" : "self"); }
  /// A list of sizes as one vector, which may follow the batch.
  Expr sizes(StringRef name);

  // Arguments that must be known when compiling.
  Shape integers(StringRef name);
  /// `count` integers, of which a single one stands for all.
  Shape integers(StringRef name, int64_t count);
  int64_t integer(StringRef name);
  int64_t integer(StringRef name, int64_t absent) { return has(name) ? integer(name) : absent; }
  bool flag(StringRef name) { return integer(name, 0) != 0; }
  SmallVector<double> numbers(StringRef name);
  double number(StringRef name);
  double number(StringRef name, double absent) { return has(name) ? number(name) : absent; }
  std::string word(StringRef name) const { return node.word(name, ""); }
  /// A dimension of `x`, counted from the front.
  int64_t dim(Value x, StringRef name = "dim") { return node.axis(integer(name), rankOf(x)); }
  /// The dimensions of `x` that a reduction's `dim` names: all, if it names none.
  Dims reducedDims(Value x);
  /// The type that `dtype` names.
  Type dtype(Type absent);
  FileType statedType();

  /// The float that PyTorch computes the op in: f32 or f64.
  Type floatType();
  FileType fileTypeOf(StringRef name);
  /// `x` as the result, cast to `dtype`, or without that to the type of the argument `like`.
  Expr castResult(Value x, FileType from, StringRef like);
  /// Runs the op's rule, and gives the result the type that PyTorch would.
  Value import(function_ref<Value(Call &)> rule);

  /// Converts the values to their common type, and checks that their shapes broadcast.
  SmallVector<Expr> promote(ArrayRef<Value> values);
  std::pair<Expr, Expr> operands(StringRef first = "self", StringRef second = "other");
  /// What `operands` made of an argument; for a number, rounded to the type of the tensors.
  Expr asOperand(Value promoted, StringRef name);

  /// The first output of an ONNX op.
  Expr onnx(StringRef op, ArrayRef<Value> inputs, Attributes attributes = {}) {
    return b(node.call(op, inputs, attributes).front());
  }
  Expr vector(ArrayRef<int64_t> values) { return b.constant(b.getI64TensorAttr(values)); }
  Expr scalar(double value) { return b.full({}, floatType(), value); }
  /// `x` broadcast to the shape of `like`, and with it to the rows of a short batch.
  Expr expandAs(Value x, Value like) { return onnx("Expand", {x, onnx("Shape", like)}); }
  /// Checks the count of elements, and infers a size of -1.
  Expr reshape(Value x, ArrayRef<int64_t> shape);
  Expr unsqueeze(Value x, int64_t dim) { return onnx("Unsqueeze", {x, vector(dim)}); }
  Expr squeeze(Value x, int64_t dim) { return onnx("Squeeze", {x, vector(dim)}); }
  Expr concat(ArrayRef<Value> parts, int64_t dim) {
    return onnx("Concat", parts, integerAttribute("axis", dim));
  }

  /// What an importer of several results returns.
  Value results(ArrayRef<Value> values);

private:
  SmallVector<int> inputsOf(StringRef name) const;
  const onnx::TensorProto *constant(StringRef name) const;
  Expr input(int index);
  Expr adapted(Value x);
  /// In promotion, tensors with dimensions outrank those without, which outrank numbers.
  int priorityOf(Value x) const { return pythonNumbers.contains(x) ? 0 : rankOf(x) == 0 ? 1 : 2; }
  /// The promotion of the operands that are computed in `element`.
  FileType operandType(Type element);

  DenseSet<Value> pythonNumbers;
};

/// Returns the op's result, or `Call::results`.
using Rule = std::function<Value(Call &)>;

inline Rule onnxOnFloats(StringRef op) {
  return [op](Call &c) { return c.onnx(op, c.floats("self")); };
}

/// Imports the call. With `_describes` it adds its form to the function's, and with `_variables` it
/// marks its numbers with those.
Value importWithForm(Call &c, const Rule &rule);

/// Enters each rule as "aten.NAME", for each of the names that spaces separate.
void addRules(OpTable &table, std::initializer_list<std::pair<StringRef, Rule>> rules);

/// Dropout in training, with a decision for each element.
Expr dropout(Call &c, Value x, double probability);
Expr matmul(Call &c, Value x, Value y);
/// `x` times the transposed weight, plus the bias if there is one.
Expr linear(Call &c, Value x, Value weight, Value bias);
/// Keeps the gradient finite, and zero, for a vector of zeros.
Expr vectorNorm(Call &c, Expr x, double order, ArrayRef<int64_t> dims);

void addActivationOps(OpTable &table);
void addArithmeticOps(OpTable &table);
void addCreationOps(OpTable &table);
void addFormOps(OpTable &table);
void addIndexingOps(OpTable &table);
void addLayerOps(OpTable &table);
void addLossOps(OpTable &table);
void addProductOps(OpTable &table);
void addRecurrentOps(OpTable &table);
void addReductionOps(OpTable &table);
void addScriptOps(OpTable &table);
void addShapeOps(OpTable &table);
void addSlicingOps(OpTable &table);
void addSpatialOps(OpTable &table);
void addStateOps(OpTable &table);

} // namespace acc::importer::aten
