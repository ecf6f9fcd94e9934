#include "Node.h"

#include "llvm/Support/SaveAndRestore.h"

namespace acc::importer {

Value Scope::find(const std::string &name) {
  Value value = values.lookup(name);
  if (!value)
    value = values[name] = materialize(name);
  return value;
}

std::string Scope::bufferOf(Value value) const {
  for (const auto &[name, latest] : updatedBuffers)
    if (latest == value)
      return name;
  auto read = value.getDefiningOp<ReadOp>();
  auto state =
      read ? SymbolTable::lookupNearestSymbolFrom<StateOp>(read, read.getStateAttr()) : nullptr;
  return state && state.getKind() == StateKind::Buffer ? state.getSymName().str() : "";
}

void Scope::updateBuffer(Value old, Value updated) {
  std::string name = bufferOf(old);
  if (!training || name.empty())
    return;
  if (old.getType() != updated.getType())
    throw InputError(text("it changes the shape or type of buffer '", name, "'"));
  values[name] = updatedBuffers[name] = b.stopGradient(updated);
}

Expr Node::input(int index) {
  require(has(index), "input ", index, " is missing");
  return b(scope.find(proto.input(index)));
}

Expr Node::floats(int index) {
  Expr x = input(index);
  require(isFloat(x), "input ", index, " must hold floats");
  return index > 0 && has(0) && isFloat(input(0)) ? b.convert(x, elementTypeOf(input(0))) : x;
}

Expr Node::integers(int index) {
  Expr x = input(index);
  require(!isFloat(x) && !elementTypeOf(x).isInteger(1), "input ", index, " must hold integers");
  return x;
}

SmallVector<Value> Node::allInputs() {
  return llvm::map_to_vector(llvm::seq(proto.input_size()),
                             [&](int index) -> Value { return input(index); });
}

SmallVector<Value> Node::alikeInputs() {
  SmallVector<Value> inputs{input(0)};
  Shape shape(shapeOf(inputs.front()));
  for (int index = 1; index < proto.input_size(); ++index) {
    Value x = inputs.emplace_back(input(index));
    std::optional<Shape> joint = broadcastShape(shape, shapeOf(x));
    require(joint.has_value(), "the shapes ", formatShape(shape), " and ", formatShape(shapeOf(x)),
            " do not broadcast");
    require(elementTypeOf(x) == elementTypeOf(inputs.front()), "its inputs differ in type");
    shape = *joint;
  }
  return inputs;
}

Expr Node::broadcastTo(Value x, ArrayRef<int64_t> shape) {
  require(broadcastShape(shapeOf(x), shape) == Shape(shape), "the shape ", formatShape(shapeOf(x)),
          " does not broadcast to ", formatShape(shape));
  return b.broadcastTo(x, shape);
}

SmallVector<Value> &Node::sequence(int index) {
  require(has(index) && scope.sequences.contains(proto.input(index)), "input ", index,
          " must be a sequence");
  return scope.sequences[proto.input(index)];
}

FileType Node::fileTypeOf(int index) {
  Type element = elementTypeOf(input(index));
  auto found = scope.fileTypes.find(proto.input(index));
  return found == scope.fileTypes.end() ? plainType(element) : found->second;
}

Expr Node::castResult(Value x, FileType from, FileType to) {
  require(storedSize(to) > 0, "ONNX type ", to, " is not supported");
  resultType = to;
  return castBetween(b, x, from, to);
}

FileType Node::inheritedType(Type element) {
  auto fits = [&](FileType type) { return elementTypeFor(type, *b.getContext()) == element; };
  if (resultType)
    return fits(*resultType) ? *resultType : plainType(element);
  for (const std::string &name : proto.input()) {
    Value operand = scope.values.lookup(name);
    if (FileType type = scope.fileTypes.lookup(name); fits(type))
      return type;
    if (operand && elementTypeOf(operand) == element)
      break;
  }
  return plainType(element);
}

void Node::settleTypes() {
  StringRef op = proto.op_type();
  // The nodes inside have settled the types.
  if (llvm::is_contained({"If", "Loop", "Scan"}, op))
    return;
  for (auto [index, name] : llvm::enumerate(proto.output())) {
    Value result = scope.values.lookup(name);
    ArrayRef<Value> parts = result ? result : ArrayRef<Value>();
    if (auto found = scope.sequences.find(name); found != scope.sequences.end())
      parts = found->second;
    bool counts = llvm::is_contained({"Shape", "Size", "ArgMax", "ArgMin", "SequenceLength"}, op) ||
                  (index > 0 && (op == "TopK" || op == "MaxPool"));
    if (parts.empty() || counts)
      continue;
    Type element = elementTypeOf(parts.front());
    FileType type = inheritedType(element);
    if (type == plainType(element))
      continue;
    scope.fileTypes[name] = type;
    if (result)
      scope.values[name] = wrapAround(b, result, type);
  }
}

SmallVector<int64_t> Node::knownIntegers(int index) {
  Value x = input(index);
  DenseElementsAttr known = isFloat(x) ? DenseElementsAttr() : scope.evaluator(x);
  require(static_cast<bool>(known), "input ", index, " ('", proto.input(index),
          "') must be integers that do not depend on the data, since shapes are static");
  return integersOf(known);
}

SmallVector<double> Node::knownNumbers(int index) {
  DenseElementsAttr known = scope.evaluator(input(index));
  require(static_cast<bool>(known), "input ", index, " ('", proto.input(index),
          "') must not depend on the data");
  if (!isa<FloatType>(known.getElementType()))
    return llvm::to_vector_of<double>(integersOf(known));
  return llvm::map_to_vector(known.getValues<APFloat>(),
                             [](const APFloat &value) { return value.convertToDouble(); });
}

double Node::knownNumber(int index) {
  require(countOf(input(index)) == 1, "input ", index, " must be one number");
  return knownNumbers(index).front();
}

std::optional<SmallVector<int64_t>> Node::list(int index, StringRef name) {
  if (const onnx::AttributeProto *given = attribute(name))
    return SmallVector<int64_t>(given->ints().begin(), given->ints().end());
  return index >= 0 && has(index) ? std::optional(knownIntegers(index)) : std::nullopt;
}

const onnx::AttributeProto *Node::attribute(StringRef name) const {
  for (const onnx::AttributeProto &candidate : proto.attribute())
    if (candidate.name() == name)
      return &candidate;
  return nullptr;
}

int64_t Node::integer(StringRef name, int64_t absent) const {
  return attribute(name) ? attribute(name)->i() : absent;
}

double Node::number(StringRef name, double absent) const {
  const onnx::AttributeProto *given = attribute(name);
  return !given                             ? absent
         : given->t().double_data().empty() ? given->f()
                                            : given->t().double_data(0);
}

std::string Node::word(StringRef name, StringRef absent) const {
  return attribute(name) ? attribute(name)->s() : absent.str();
}

int64_t Node::axis(int64_t given, int64_t rank) const {
  require(given >= -rank && given < rank, "axis ", given, " is outside a tensor of rank ", rank);
  return given < 0 ? given + rank : given;
}

Dims Node::axes(ArrayRef<int64_t> given, int64_t rank) const {
  Dims dims = llvm::map_to_vector(given, [&](int64_t one) { return axis(one, rank); });
  llvm::sort(dims);
  require(llvm::adjacent_find(dims) == dims.end(), "the axes ", formatShape(given), " repeat");
  return dims;
}

Expr Node::sizedBy(Value x, int64_t dim, Value sizes, int64_t index) {
  Value size = b.reshape(b.sliceDim(b.reshape(sizes, countOf(sizes)), 0, index, 1), {});
  if (splatOf(size) || shapeOf(x)[dim] <= 1)
    return b(x);
  return b.make<BoundOp>(x, dim, b.convert(size, b.getI64Type()));
}

SmallVector<Value> Node::call(StringRef op, ArrayRef<Value> inputs,
                              ArrayRef<onnx::AttributeProto> attributes, int outputs) {
  onnx::NodeProto part;
  part.set_op_type(op.str());
  *part.mutable_metadata_props() = proto.metadata_props();
  // A NUL keeps these names apart from any that an exporter writes.
  auto freshName = [&] { return text('\0', scope.values.size()); };
  for (Value input : inputs) {
    part.add_input(input ? freshName() : "");
    if (input)
      scope.values[*part.input().rbegin()] = input;
  }
  for (int index = 0; index < outputs; ++index) {
    part.add_output(freshName());
    scope.values[part.output(index)] = {};
  }
  for (const onnx::AttributeProto &attribute : attributes)
    *part.add_attribute() = attribute;

  llvm::SaveAndRestore<int64_t> opset(scope.opset, INT64_MAX);
  Node node(part, scope);
  if (Value first = opTable().at(op.str())(node))
    node.setOutput(0, first);
  return llvm::map_to_vector(part.output(),
                             [&](const std::string &name) { return scope.values[name]; });
}

void Node::setOutput(int index, Value value) {
  checkShape(shapeOf(value), "its result");
  if (wants(index))
    scope.values[proto.output(index)] = value;
}

onnx::AttributeProto integerAttribute(StringRef name, int64_t value) {
  onnx::AttributeProto attribute;
  attribute.set_name(name.str());
  attribute.set_i(value);
  return attribute;
}

onnx::AttributeProto integersAttribute(StringRef name, ArrayRef<int64_t> values) {
  onnx::AttributeProto attribute;
  attribute.set_name(name.str());
  attribute.mutable_ints()->Add(values.begin(), values.end());
  return attribute;
}

onnx::AttributeProto numberAttribute(StringRef name, double value) {
  onnx::AttributeProto attribute;
  attribute.set_name(name.str());
  attribute.mutable_t()->add_double_data(value); // `f` would round it.
  return attribute;
}

onnx::AttributeProto wordAttribute(StringRef name, StringRef value) {
  onnx::AttributeProto attribute;
  attribute.set_name(name.str());
  attribute.set_s(value.str());
  return attribute;
}

StringRef Node::torchArgument(StringRef op, size_t index) const {
  SmallVector<StringRef> arguments;
  torchCall().split("args = (").second.split(')').first.split(arguments, ", ");
  return torchCall().contains(op) && index < arguments.size() ? arguments[index] : "";
}

} // namespace acc::importer
