#include "../Aten/Captured.h"
#include "../Formats.h"
#include "Audit/Audit.h"
#include "Functions.h"
#include "Limits.h"
#include "Protos.h"
#include "WriteBack.h"

#include "acc/IR/Evaluate.h"
#include "acc/IR/Precision.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <set>

namespace acc {

namespace {

using namespace importer;

/// A float constant up to this size goes into the IR, where it can fold.
constexpr int64_t largestFoldedFloats = 16;

/// The exporter or the audit says what an initializer was. Without that, floats are parameters.
std::optional<StateKind> kindOf(RankedTensorType type, const onnx::ValueInfoProto *about) {
  StringRef kind = about ? metadata(*about, key::kind) : "";
  bool holdsFloats = isa<FloatType>(type.getElementType());
  if (kind == kind::parameter)
    return holdsFloats && metadata(*about, key::requiresGrad) != "False" ? StateKind::Parameter
                                                                         : StateKind::Frozen;
  if (kind == kind::buffer && metadata(*about, key::persistent) != "False")
    return StateKind::Buffer;
  if (kind.empty() && holdsFloats && type.getRank() > 0)
    return StateKind::Parameter;
  if (type.getNumElements() > (holdsFloats ? largestFoldedFloats : Evaluator::largestCount))
    return StateKind::Constant;
  return std::nullopt;
}

Role roleOf(RankedTensorType type, const onnx::ValueInfoProto *about) {
  Role role{.kind = kindOf(type, about),
            .isUnsaved = about && !metadata(*about, key::unsaved).empty()};
  if (about)
    for (const onnx::StringStringEntryProto &entry : about->metadata_props())
      if (entry.key() == key::alias)
        role.aliases.push_back(entry.value());
  return role;
}

onnx::ModelProto parseModel(std::string_view bytes, const std::string &file) {
  checkEncodedSize(bytes, file);
  onnx::ModelProto model;
  if (!model.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) || !model.has_graph() ||
      model.opset_import().empty() || model.graph().output().empty())
    throw InputError(text(file, " is not an ONNX model, or is truncated"));
  return model;
}

/// A file is audited, for its purpose. What an executable carries has been.
enum class Origin : uint8_t { FileToTrain, FileToRun, Executable };

class OnnxSource final : public Source {
public:
  OnnxSource(onnx::ModelProto parsed, const std::filesystem::path &path, Origin origin,
             MLIRContext &context)
      : file(path.string()), context(context), tensors(path, context), model(std::move(parsed)) {
    inlineFunctions(model, file);
    checkOps(model.graph(), file);
    checkTensors();
    if (origin != Origin::Executable && !carriesAten(model))
      findings = audit(model, tensors, /*trains=*/origin == Origin::FileToTrain);
    for (const onnx::TensorProto &tensor : model.graph().initializer())
      if (std::optional<std::filesystem::path> holder = tensors.fileOf(tensor))
        external.insert(*holder);
    separateWeights();
  }

  std::string whyNoBatch() const override {
    std::vector<const onnx::ValueInfoProto *> inputs = userInputs(model.graph());
    std::optional<int64_t> rows = fixedBatch();
    for (const onnx::ValueInfoProto *input : inputs) {
      const onnx::TensorShapeProto &shape = input->type().tensor_type().shape();
      if (shape.dim().empty())
        return text("input '", input->name(), "' has no first dimension to be the batch");
      for (int dim = 0; dim < shape.dim_size(); ++dim)
        if (symbolOf(*input, dim).empty() && shape.dim(dim).dim_value() == 0)
          return text("input '", input->name(), "' is empty");
      if (symbolOf(*input, 0).empty() && shape.dim(0).dim_value() != rows)
        return text("input '", input->name(), "' has ", shape.dim(0).dim_value(),
                    " rows and another has ", rows.value_or(0),
                    ", but the first dimension of every input must be the batch");
    }
    return inputs.empty() ? "it has no input" : "";
  }

  std::optional<int64_t> fixedBatch() const override { return fixedBatchOf(model.graph()); }

  std::vector<std::string> symbolicDims() const override {
    std::set<std::string> names;
    for (const onnx::ValueInfoProto *input : userInputs(model.graph()))
      for (int dim = 1; dim < input->type().tensor_type().shape().dim_size(); ++dim)
        names.insert(symbolOf(*input, dim));
    names.erase("");
    return {names.begin(), names.end()};
  }

  OwningOpRef<ModuleOp> import(const Specialisation &wanted) const override {
    if (wanted.training) {
      for (const std::string &remark : findings.remarks)
        emitRemark(UnknownLoc::get(&context)) << remark;
      for (const std::string &warning : findings.warnings)
        emitWarning(UnknownLoc::get(&context)) << warning;
    }
    return importGraph(model, roles, tensors, wanted, context);
  }

  std::string blindSpots() const override { return findings.blindSpots; }

  std::string graphBytes() const override {
    return std::string(onnxTag) + model.SerializeAsString();
  }

  std::map<std::string, std::string> exportSections() const override {
    if (carriesAten(model))
      return {};
    return sectionsForWritingBack(model, roles);
  }

  std::vector<std::filesystem::path> externalFiles() const override {
    return {external.begin(), external.end()};
  }

  bool hasWeight(StateOp state) const override {
    tensors.check(weights.at(state.getSymName().str()));
    return true;
  }

  void readWeight(StateOp state, Sink sink) const override {
    tensors.read(weights.at(state.getSymName().str()), sink, state->hasAttr(attr::stored));
  }

private:
  void checkTensors() const {
    for (const onnx::ValueInfoProto *input : userInputs(model.graph()))
      if (!elementTypeFor(input->type().tensor_type().elem_type(), context))
        throw InputError(text(file, ": input '", input->name(), "' must be a tensor of numbers"));
    std::set<std::string_view> names;
    for (const onnx::TensorProto &tensor : model.graph().initializer()) {
      typeOf(tensor, context);
      if (tensor.name().empty() || !names.insert(tensor.name()).second)
        throw InputError(
            text(file, " needs a distinct name for each initializer, not '", tensor.name(), "'"));
    }
  }

  /// Leaves in `model` just what importing needs: it is what an executable carries.
  void separateWeights() {
    onnx::GraphProto &graph = *model.mutable_graph();
    std::map<std::string, const onnx::ValueInfoProto *> described;
    for (const onnx::ValueInfoProto &value : graph.value_info())
      described[value.name()] = &value;
    for (onnx::TensorProto &tensor : *graph.mutable_initializer()) {
      Role &role = roles[tensor.name()] = roleOf(typeOf(tensor, context), described[tensor.name()]);
      if (!role.kind) {
        tensors.embed(tensor);
        continue;
      }
      onnx::TensorProto &weight = weights[tensor.name()];
      weight.Swap(&tensor);
      tensor.set_name(weight.name());
      tensor.set_data_type(weight.data_type());
      *tensor.mutable_dims() = weight.dims();
    }
    eraseIf(*graph.mutable_value_info(),
            [&](auto &value) { return !roles.contains(value.name()); });
    for (onnx::NodeProto &node : *graph.mutable_node())
      walkNodes(node, [&](onnx::NodeProto &nested) { makeSelfContained(nested); });
  }

  void makeSelfContained(onnx::NodeProto &node) const {
    eraseIf(*node.mutable_metadata_props(), [](auto &entry) {
      return !llvm::is_contained({key::modulePath, key::fxNode, key::mode, key::paddingIndex},
                                 entry.key());
    });
    for (onnx::AttributeProto &attribute : *node.mutable_attribute())
      if (attribute.has_t())
        tensors.embed(*attribute.mutable_t());
    forEachSubgraph(node, [&](onnx::GraphProto &graph) {
      for (onnx::TensorProto &tensor : *graph.mutable_initializer())
        tensors.embed(tensor);
    });
  }

  std::string file;
  MLIRContext &context;
  TensorReader tensors;
  onnx::ModelProto model;
  std::set<std::filesystem::path> external;
  Findings findings;
  Roles roles;
  std::map<std::string, onnx::TensorProto> weights;
};

} // namespace

std::unique_ptr<Source> readOnnx(std::string_view bytes, const std::filesystem::path &path,
                                 MLIRContext &context, bool trains) {
  return std::make_unique<OnnxSource>(parseModel(bytes, path), path,
                                      trains ? Origin::FileToTrain : Origin::FileToRun, context);
}

std::unique_ptr<Source> restoreOnnx(std::string_view bytes, MLIRContext &context) {
  return std::make_unique<OnnxSource>(parseModel(bytes, "model.onnx"), "model.onnx",
                                      Origin::Executable, context);
}

std::unique_ptr<Source> Source::ofCaptured(std::string_view graph,
                                           const std::filesystem::path &path,
                                           MLIRContext &context) {
  return std::make_unique<OnnxSource>(aten::parseCaptured(graph), path, Origin::FileToTrain,
                                      context);
}

} // namespace acc
