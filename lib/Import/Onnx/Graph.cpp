#include "Node.h"
#include "Protos.h"

#include "acc/IR/Module.h"
#include "acc/IR/Precision.h"
#include "acc/IR/StateLayout.h"

#include "mlir/IR/Verifier.h"

#include <set>

namespace acc::importer {

namespace {

constexpr int64_t oldestOpset = 7;

/// The op's key in the table: "Add", or outside ONNX's own domain, "aten.add".
std::string opOf(const onnx::NodeProto &node) {
  return isStandard(node.domain()) ? node.op_type() : node.domain() + "." + node.op_type();
}

/// "module.path/node".
std::string nameOf(const onnx::NodeProto &node) {
  std::string name = !node.name().empty() || node.output().empty() ? node.name() : node.output(0);
  StringRef module = moduleOf(node).first;
  return module.empty() ? name : module.str() + "/" + name;
}

void findUnsupported(const onnx::GraphProto &graph,
                     std::map<std::string, std::vector<std::string>> &nodesByOp) {
  for (const onnx::NodeProto &node : graph.node()) {
    if (!opTable().contains(opOf(node)))
      nodesByOp[opOf(node)].push_back(nameOf(node));
    for (const onnx::AttributeProto &attribute : node.attribute())
      if (attribute.has_g())
        findUnsupported(attribute.g(), nodesByOp);
  }
}

class GraphImporter {
public:
  GraphImporter(const onnx::ModelProto &model, const Roles &roles, const TensorReader &tensors,
                MLIRContext &context)
      : graph(model.graph()), roles(roles), b(UnknownLoc::get(&context), &context),
        module(ModuleOp::create(b.getLoc())), scope{b, tensors} {
    for (const onnx::OperatorSetIdProto &opset : model.opset_import())
      if (isStandard(opset.domain()))
        scope.opset = opset.version();
    scope.isFromPyTorch = model.producer_name() == "pytorch" || carriesAten(model);
    scope.importSubgraph = [this](const onnx::GraphProto &subgraph) { importSubgraph(subgraph); };
    if (scope.opset < oldestOpset)
      throw InputError(
          text("the model has opset ", scope.opset, "; export it with ", oldestOpset, " or later"));
    scope.materialize = [this](const std::string &name) { return materialize(name); };
  }

  OwningOpRef<ModuleOp> run(const Specialisation &wanted) {
    scope.training = wanted.training;
    b.setInsertionPointToStart(module->getBody());
    declareState();
    b.setLoc(b.getUnknownLoc());
    auto function = func::FuncOp::create(b, "forward", b.getFunctionType({}, {}));
    b.setInsertionPointToStart(function.addEntryBlock());
    b.setInsertionPoint(func::ReturnOp::create(b));
    declareInputs(function, wanted);
    for (const onnx::ValueInfoProto &input : graph.input())
      if (!metadata(input, key::absent).empty())
        scope.values[input.name()] = absentInput(input, function);
    StringRef mode = modeFor(wanted);
    auto isInMode = [&](const auto &part) { return metadata(part, key::mode) == mode; };
    for (const onnx::NodeProto &node : llvm::make_filter_range(graph.node(), isInMode))
      if (failed(importNode(node)))
        return nullptr;
    SmallVector<NamedValue> results;
    for (const onnx::ValueInfoProto &output : llvm::make_filter_range(graph.output(), isInMode))
      results.push_back({output.name(), scope.find(output.name())});
    setResults(function, results);
    for (const auto &[name, value] : scope.updatedBuffers)
      WriteOp::create(b, locate(name), name, value);
    eraseDeadOps(function);
    if (scope.unmarkedDropouts > 0)
      emitRemark(module->getLoc()) << scope.unmarkedDropouts
                                   << " Dropout nodes have no training_mode, which PyTorch omits "
                                      "inside attention; they drop in training";
    return std::move(module);
  }

private:
  Location locate(const std::string &name) { return NameLoc::get(b.getStringAttr(name)); }

  StringRef modeFor(const Specialisation &wanted) const {
    StringRef other = metadata(*graph.output().rbegin(), key::mode);
    bool serves = !wanted.training && (wanted.predicts || other != "prediction");
    return serves ? other : metadata(graph.output(0), key::mode);
  }

  /// Its other symbolic dimension is the batch.
  Value absentInput(const onnx::ValueInfoProto &input, func::FuncOp function) {
    const onnx::TypeProto::Tensor &type = input.type().tensor_type();
    Shape shape;
    for (int dim : llvm::seq(type.shape().dim_size()))
      shape.push_back(metadata(input, key::absent) == text(dim) ? 0
                      : symbolOf(input, dim).empty() ? type.shape().dim(dim).dim_value()
                                                     : shapeOf(function.getArgument(0))[0]);
    checkShape(shape, "input '" + input.name() + "'");
    return b.full(shape, elementTypeFor(type.elem_type(), *b.getContext()), 0);
  }

  void declareState() {
    int64_t narrow = 0;
    for (const onnx::TensorProto &tensor : graph.initializer()) {
      initializers[tensor.name()] = &tensor;
      scope.fileTypes[tensor.name()] = tensor.data_type();
      // A trace stores Python's numbers as tensors.
      if (tensor.dims().empty() && tensor.name().starts_with("<constant>"))
        scope.numbers.insert(tensor.name());
      std::optional<StateKind> kind = roles.at(tensor.name()).kind;
      if (!kind)
        continue;
      b.setLoc(locate(tensor.name()));
      auto state = StateOp::create(b, *kind, tensor.name(), typeOf(tensor, *b.getContext()));
      if (const std::vector<std::string> &aliases = roles.at(tensor.name()).aliases;
          !aliases.empty())
        state.setAliasesAttr(b.getStrArrayAttr(llvm::to_vector_of<StringRef>(aliases)));
      if (roles.at(tensor.name()).isUnsaved)
        state->setAttr(attr::unsaved, b.getUnitAttr());
      if ((kind == StateKind::Parameter || kind == StateKind::Frozen) && holdsFloats(tensor) &&
          storedSize(tensor.data_type()) == 2) {
        bool isHalf = tensor.data_type() == onnx::TensorProto::FLOAT16;
        state->setAttr(attr::stored, TypeAttr::get(isHalf ? b.getF16Type() : b.getBF16Type()));
        ++narrow;
      }
    }
    if (narrow > 0 && scope.training)
      emitRemark(module->getLoc()) << narrow << " parameters are stored in 16 bits; those that are "
                                   << "trained get float32 masters, and are saved as float32";
  }

  void declareInputs(func::FuncOp function, const Specialisation &wanted) {
    for (const onnx::ValueInfoProto *input : userInputs(graph)) {
      const onnx::TypeProto::Tensor &type = input->type().tensor_type();
      Shape shape;
      if (!type.shape().dim().empty())
        shape.push_back(symbolOf(*input, 0).empty() ? type.shape().dim(0).dim_value()
                                                    : wanted.batch);
      SmallVector<Attribute> names;
      for (int dim = 1; dim < type.shape().dim_size(); ++dim) {
        std::string symbol = symbolOf(*input, dim);
        shape.push_back(symbol.empty() ? type.shape().dim(dim).dim_value()
                                       : wanted.dims.at(symbol));
        names.push_back(b.getStringAttr(symbol));
      }
      checkShape(shape, "input '" + input->name() + "'");
      BlockArgument argument = appendInput(
          function, input->name(),
          RankedTensorType::get(shape, elementTypeFor(type.elem_type(), *b.getContext())));
      function.setArgAttr(argument.getArgNumber(), attr::dims, b.getArrayAttr(names));
      scope.values[input->name()] = argument;
      scope.fileTypes[input->name()] = type.elem_type();
    }
  }

  Value materialize(const std::string &name) {
    const onnx::TensorProto *tensor = initializers.lookup(name);
    if (!tensor)
      throw InputError(text("no earlier node makes the tensor '", name, "'"));
    if (!roles.at(name).kind)
      return b.constant(scope.tensors.elements(*tensor));
    return ReadOp::create(b, locate(name), typeOf(*tensor, *b.getContext()), name);
  }

  void importSubgraph(const onnx::GraphProto &subgraph) {
    for (const onnx::TensorProto &tensor : subgraph.initializer()) {
      scope.values[tensor.name()] = b.constant(scope.tensors.elements(tensor));
      scope.fileTypes[tensor.name()] = tensor.data_type();
    }
    Location location = b.getLoc();
    bool isImported = llvm::all_of(
        subgraph.node(), [&](const onnx::NodeProto &node) { return succeeded(importNode(node)); });
    b.setLoc(location);
    if (!isImported)
      throw InputError("a node inside it cannot be imported");
  }

  LogicalResult importNode(const onnx::NodeProto &proto) {
    b.setLoc(locate(nameOf(proto)));
    Operation *end = &*b.getInsertionPoint();
    Operation *last = end->getPrevNode();
    try {
      Node node(proto, scope);
      if (Value first = opTable().at(opOf(proto))(node))
        node.setOutput(0, first);
      node.settleTypes();
    } catch (const InputError &error) {
      return emitError(b.getLoc()) << proto.op_type() << ": " << error.what();
    }
    // Later nodes rely on the shapes being consistent.
    for (Operation *op = end->getPrevNode(); op != last; op = op->getPrevNode())
      if (failed(op->getName().verifyInvariants(op)))
        return failure();
    return success();
  }

  const onnx::GraphProto &graph;
  const Roles &roles;
  Builder b;
  OwningOpRef<ModuleOp> module;
  Scope scope;
  llvm::StringMap<const onnx::TensorProto *> initializers;
};

} // namespace

std::vector<const onnx::ValueInfoProto *> userInputs(const onnx::GraphProto &graph) {
  std::set<std::string_view> initialized;
  for (const onnx::TensorProto &tensor : graph.initializer())
    initialized.insert(tensor.name());
  std::vector<const onnx::ValueInfoProto *> inputs;
  for (const onnx::ValueInfoProto &input : graph.input())
    if (!initialized.contains(input.name()) && metadata(input, key::absent).empty())
      inputs.push_back(&input);
  return inputs;
}

std::string symbolOf(const onnx::ValueInfoProto &input, int dim) {
  const onnx::TensorShapeProto::Dimension &size = input.type().tensor_type().shape().dim(dim);
  if (size.has_dim_value() && size.dim_value() >= 0)
    return "";
  return size.dim_param().empty() ? text(input.name(), ".", dim) : size.dim_param();
}

void checkOps(const onnx::GraphProto &graph, StringRef file) {
  std::map<std::string, std::vector<std::string>> unsupported;
  findUnsupported(graph, unsupported);
  if (unsupported.empty())
    return;
  constexpr size_t mostNamed = 8;
  std::string message = text(file.str(), " uses ops that acc does not support:");
  for (const auto &[op, nodes] : unsupported) {
    message += text("\n  ", op, ", at ", join(ArrayRef(nodes).take_front(mostNamed), ", "));
    if (nodes.size() > mostNamed)
      message += text(" and ", nodes.size() - mostNamed, " more");
  }
  throw InputError(message + "\n`acc-compile --list-ops` prints the supported ones");
}

OwningOpRef<ModuleOp> importGraph(const onnx::ModelProto &model, const Roles &roles,
                                  const TensorReader &tensors, const Specialisation &wanted,
                                  MLIRContext &context) {
  return GraphImporter(model, roles, tensors, context).run(wanted);
}

} // namespace acc::importer

std::vector<std::string> acc::supportedOps() {
  auto names = llvm::make_first_range(importer::opTable());
  return {names.begin(), names.end()};
}
