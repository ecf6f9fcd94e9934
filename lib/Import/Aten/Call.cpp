#include "Call.h"

#include <cstring>

namespace acc::importer::aten {

namespace {

/// The values of c10::ScalarType.
enum ScalarType : uint8_t {
  Byte,
  Char,
  Short,
  Int,
  Long,
  Half,
  Float,
  Double,
  Bool = 11,
  BF16 = 15
};

/// Booleans, then integers by width, then floats.
unsigned promotionRank(Type type) {
  return isa<FloatType>(type) ? UINT_MAX : type.getIntOrFloatBitWidth();
}

} // namespace

SmallVector<int> Call::inputsOf(StringRef name) const {
  SmallVector<int> indices;
  if (const onnx::AttributeProto *owners = node.attribute("inputs"))
    for (int index : llvm::seq(owners->strings_size()))
      if (owners->strings(index) == name)
        indices.push_back(index);
  return indices;
}

const onnx::TensorProto *Call::constant(StringRef name) const {
  const onnx::AttributeProto *attribute = node.attribute(name);
  return attribute && attribute->has_t() ? &attribute->t() : nullptr;
}

bool Call::has(StringRef name) const { return node.attribute(name) || !inputsOf(name).empty(); }

Expr Call::tensor(StringRef name) {
  if (const onnx::TensorProto *given = constant(name))
    return b.constant(node.scope.tensors.elements(*given));
  SmallVector<int> indices = inputsOf(name);
  require(indices.size() == 1, "only the form with the argument '", name.str(), "' is supported");
  return node.input(indices.front());
}

SmallVector<Value> Call::tensors(StringRef name) {
  return llvm::map_to_vector(inputsOf(name), [&](int index) {
    return node.has(index) ? Value(node.input(index)) : Value();
  });
}

Expr Call::sizes(StringRef name) {
  if (inputsOf(name).empty())
    return vector(integers(name));
  return concat(llvm::map_to_vector(inputsOf(name),
                                    [&](int index) -> Value {
                                      return reshape(b.convert(node.input(index), b.getI64Type()),
                                                     {1});
                                    }),
                0);
}

Shape Call::integers(StringRef name) {
  Shape values;
  if (const onnx::TensorProto *given = constant(name)) {
    DenseElementsAttr elements = node.scope.tensors.elements(*given);
    require(elements.getElementType().isInteger(), "'", name.str(), "' must hold integers");
    values = integersOf(elements);
  }
  for (int index : inputsOf(name))
    llvm::append_range(values, node.knownIntegers(index));
  return values;
}

Shape Call::integers(StringRef name, int64_t count) {
  Shape values = integers(name);
  if (values.size() == 1)
    values.assign(count, int64_t{values.front()});
  require(std::ssize(values) == count, "'", name.str(), "' needs ", count, " numbers");
  return values;
}

int64_t Call::integer(StringRef name) { return integers(name, 1).front(); }

SmallVector<double> Call::numbers(StringRef name) {
  const onnx::TensorProto *given = constant(name);
  if (!given)
    return llvm::map_to_vector(inputsOf(name), [&](int index) { return node.knownNumber(index); });
  if (given->data_type() != onnx::TensorProto::DOUBLE)
    return llvm::to_vector_of<double>(integers(name));
  // Read directly: a size such as floor(9 * scale) needs all of a double.
  SmallVector<double> values(given->raw_data().size() / sizeof(double));
  std::memcpy(values.data(), given->raw_data().data(), values.size_in_bytes());
  return values;
}

double Call::number(StringRef name) {
  SmallVector<double> values = numbers(name);
  require(values.size() == 1, "'", name.str(), "' must be one number");
  return values.front();
}

Dims Call::reducedDims(Value x) {
  Dims given = integers("dim");
  return given.empty() || rankOf(x) == 0 ? dimRange(0, rankOf(x)) : node.axes(given, rankOf(x));
}

Type Call::dtype(Type absent) {
  if (!has("dtype"))
    return absent;
  int64_t code = integer("dtype");
  if (llvm::is_contained({Half, Float, Double, BF16}, code))
    return b.getF32Type();
  require(llvm::is_contained({Byte, Char, Short, Int, Long, Bool}, code), "PyTorch's type number ",
          code, " is not supported");
  return b.getIntegerType(code == Bool ? 1 : code == Long ? 64 : 32);
}

SmallVector<Expr> Call::promote(ArrayRef<Value> values) {
  Type type = b.getI1Type();
  Shape shape;
  for (Value value : values) {
    if (promotionRank(elementTypeOf(value)) > promotionRank(type))
      type = elementTypeOf(value);
    std::optional<Shape> joint = broadcastShape(shape, shapeOf(value));
    require(joint.has_value(), "the shapes ", formatShape(shape), " and ",
            formatShape(shapeOf(value)), " do not broadcast");
    shape = *joint;
  }
  return llvm::map_to_vector(values, [&](Value value) { return b.convert(value, type); });
}

std::pair<Expr, Expr> Call::operands(StringRef first, StringRef second) {
  SmallVector<Expr> both = promote({tensor(first), tensor(second)});
  return {both[0], both[1]};
}

Expr Call::reshape(Value x, ArrayRef<int64_t> shape) {
  return onnx("Reshape", {x, vector(shape)}, integerAttribute("allowzero", 1));
}

Value Call::results(ArrayRef<Value> values) {
  require(std::ssize(values) >= node.proto.output_size(), "it has ", values.size(),
          " results at these sizes, but had ", node.proto.output_size(), " when it was saved");
  for (auto [index, value] : llvm::enumerate(values))
    if (value)
      node.setOutput(static_cast<int>(index), value);
  return {};
}

} // namespace acc::importer::aten
