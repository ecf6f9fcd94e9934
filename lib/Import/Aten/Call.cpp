#include "Call.h"

#include <cstring>

namespace acc::importer::aten {

namespace {

using Tensor = onnx::TensorProto;

/// By the values of c10::ScalarType.
const std::map<int64_t, FileType> scalarTypes{
    {0, Tensor::UINT8}, {1, Tensor::INT8},     {2, Tensor::INT16}, {3, Tensor::INT32},
    {4, Tensor::INT64}, {5, Tensor::FLOAT16},  {6, Tensor::FLOAT}, {7, Tensor::DOUBLE},
    {11, Tensor::BOOL}, {15, Tensor::BFLOAT16}};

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

Expr Call::input(int index) {
  Expr x = node.input(index);
  if (node.scope.numbers.contains(node.proto.input(index)))
    pythonNumbers.insert(x);
  return x;
}

Expr Call::exact(StringRef name) {
  if (const onnx::TensorProto *given = constant(name)) {
    Expr number = b.constant(node.scope.tensors.elements(*given));
    pythonNumbers.insert(number);
    return number;
  }
  SmallVector<int> indices = inputsOf(name);
  require(indices.size() == 1, "only the form with the argument '", name.str(), "' is supported");
  return input(indices.front());
}

Expr Call::adapted(Value x) {
  if (!pythonNumbers.contains(x) || !isFloat(x))
    return b(x);
  Expr converted = b.convert(x, floatType());
  pythonNumbers.insert(converted);
  return converted;
}

SmallVector<Value> Call::tensors(StringRef name) {
  return llvm::map_to_vector(inputsOf(name), [&](int index) {
    return node.has(index) ? Value(adapted(input(index))) : Value();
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

FileType Call::statedType() {
  auto found = scalarTypes.find(integer("dtype"));
  require(found != scalarTypes.end(), "PyTorch's type number ", integer("dtype"),
          " is not supported");
  return found->second;
}

Type Call::dtype(Type absent) {
  return has("dtype") ? elementTypeFor(statedType(), *b.getContext()) : absent;
}

Type Call::floatType() {
  if (Type stated = dtype({}); isa_and_nonnull<FloatType>(stated))
    return stated;
  if (flag("gives_number"))
    return b.getF64Type();
  std::pair<int, bool> highest{0, false};
  for (int index : llvm::seq(node.proto.input_size()))
    if (Value x = node.has(index) ? input(index) : Value(); x && isFloat(x) && priorityOf(x) > 0)
      highest = std::max(highest, {priorityOf(x), elementTypeOf(x).isF64()});
  return highest.second ? b.getF64Type() : b.getF32Type();
}

FileType Call::fileTypeOf(StringRef name) {
  SmallVector<int> indices = inputsOf(name);
  Value x = tensor(name);
  return pythonNumbers.contains(x) ? plainType(elementTypeOf(x)) : node.fileTypeOf(indices.front());
}

Expr Call::castResult(Value x, FileType from, StringRef like) {
  return node.castResult(x, from,
                         has("dtype") ? statedType()
                         : has(like)  ? fileTypeOf(like)
                                      : from);
}

FileType Call::operandType(Type element) {
  FileType type = plainType(element);
  int highest = 0;
  SmallVector<int> places = inputsOf("index");
  llvm::append_range(places, inputsOf("indices"));
  for (int index : llvm::seq(node.proto.input_size())) {
    Value x = node.has(index) ? input(index) : Value();
    if (!x || elementTypeOf(x) != element || priorityOf(x) < std::max(highest, 1) ||
        llvm::is_contained(places, index))
      continue;
    FileType own = node.fileTypeOf(index);
    type = priorityOf(x) > highest ? own : promoted(type, own, element);
    highest = priorityOf(x);
  }
  return type;
}

Expr Call::asOperand(Value promoted, StringRef name) {
  Type element = elementTypeOf(promoted);
  return pythonNumbers.contains(tensor(name))
             ? castBetween(b, promoted, plainType(element), operandType(element))
             : b(promoted);
}

Value Call::import(function_ref<Value(Call &)> rule) {
  Value result = rule(*this);
  if (!node.wants(0))
    return result;
  if (flag("gives_number"))
    node.scope.numbers.insert(node.proto.output(0));
  Value first = result ? result : node.scope.values.lookup(node.proto.output(0));
  if (!first || node.resultType)
    return result;
  FileType type = operandType(elementTypeOf(first));
  // Only a cast's own rounding must be kept, so an operand's type is not rounded to again.
  node.resultType = type;
  return result && (has("dtype") || flag("in_place")) ? castResult(result, type, "self") : result;
}

SmallVector<Expr> Call::promote(ArrayRef<Value> values) {
  // Floats outrank integers, and those booleans.
  std::pair<int, unsigned> widest{0, 1};
  Shape shape;
  for (Value value : values) {
    if (Type element = elementTypeOf(value); element.isInteger() && !element.isInteger(1))
      widest = std::max(widest, {priorityOf(value), element.getIntOrFloatBitWidth()});
    std::optional<Shape> joint = broadcastShape(shape, shapeOf(value));
    require(joint.has_value(), "the shapes ", formatShape(shape), " and ",
            formatShape(shapeOf(value)), " do not broadcast");
    shape = *joint;
  }
  Type type = llvm::any_of(values, isFloat) ? floatType() : b.getIntegerType(widest.second);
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
