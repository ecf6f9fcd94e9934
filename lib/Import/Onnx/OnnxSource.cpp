#include "../Formats.h"
#include "Graph.h"

#include "acc/IR/Evaluate.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <set>

namespace acc {

namespace {

using namespace importer;

/// A float constant up to this size goes into the IR, where it can fold.
constexpr int64_t largestFoldedFloats = 16;

/// PyTorch's exporter says what each initializer was. Without that, floats are parameters.
std::optional<StateKind> kindOf(RankedTensorType type, const onnx::ValueInfoProto *about) {
  StringRef kind = about ? metadata(*about, "pkg.torch.export.graph_signature.InputSpec.kind") : "";
  bool holdsFloats = isa<FloatType>(type.getElementType());
  if (kind == "PARAMETER")
    return holdsFloats && metadata(*about, key::requiresGrad) != "False" ? StateKind::Parameter
                                                                         : StateKind::Frozen;
  if (kind == "BUFFER" &&
      metadata(*about, "pkg.torch.export.graph_signature.InputSpec.persistent") != "False")
    return StateKind::Buffer;
  if (kind.empty() && holdsFloats && type.getRank() > 0)
    return StateKind::Parameter;
  if (type.getNumElements() > (holdsFloats ? largestFoldedFloats : Evaluator::largestCount))
    return StateKind::Constant;
  return std::nullopt;
}

Role roleOf(RankedTensorType type, const onnx::ValueInfoProto *about) {
  Role role{kindOf(type, about)};
  if (about)
    for (const onnx::StringStringEntryProto &entry : about->metadata_props())
      if (entry.key() == key::alias)
        role.aliases.push_back(entry.value());
  return role;
}

template <typename Message, typename Predicate>
void eraseIf(google::protobuf::RepeatedPtrField<Message> &field, Predicate predicate) {
  field.erase(std::remove_if(field.begin(), field.end(), predicate), field.end());
}

class OnnxSource final : public Source {
public:
  OnnxSource(std::string_view bytes, const std::filesystem::path &path, MLIRContext &context)
      : file(path.string()), context(context), tensors(path.parent_path(), context) {
    if (bytes.size() > INT32_MAX ||
        !model.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) || !model.has_graph() ||
        model.opset_import().empty() || model.graph().output().empty())
      throw InputError(text(file, " is not an ONNX model, or is truncated"));
    checkOps(model.graph(), file);
    checkInputs();
    separateWeights();
  }

  std::string whyNoBatch() const override {
    std::vector<const onnx::ValueInfoProto *> inputs = userInputs(model.graph());
    for (const onnx::ValueInfoProto *input : inputs) {
      const onnx::TensorShapeProto &shape = input->type().tensor_type().shape();
      if (shape.dim().empty())
        return text("input '", input->name(), "' has no first dimension to be the batch");
      for (int dim = 0; dim < shape.dim_size(); ++dim)
        if (symbolOf(*input, dim).empty() && shape.dim(dim).dim_value() == 0)
          return text("input '", input->name(), "' is empty");
      if (symbolOf(*input, 0).empty() && shape.dim(0).dim_value() != fixedBatch())
        return text("input '", input->name(), "' has ", shape.dim(0).dim_value(),
                    " rows and another has ", *fixedBatch(),
                    ", but the first dimension of every input must be the batch");
    }
    return inputs.empty() ? "it has no input" : "";
  }

  std::optional<int64_t> fixedBatch() const override {
    for (const onnx::ValueInfoProto *input : userInputs(model.graph()))
      if (!input->type().tensor_type().shape().dim().empty() && symbolOf(*input, 0).empty())
        return input->type().tensor_type().shape().dim(0).dim_value();
    return std::nullopt;
  }

  std::vector<std::string> symbolicDims() const override {
    std::set<std::string> names;
    for (const onnx::ValueInfoProto *input : userInputs(model.graph()))
      for (int dim = 1; dim < input->type().tensor_type().shape().dim_size(); ++dim)
        names.insert(symbolOf(*input, dim));
    names.erase("");
    return {names.begin(), names.end()};
  }

  OwningOpRef<ModuleOp> import(const Specialisation &wanted) const override {
    return importGraph(model, roles, tensors, wanted, context);
  }

  std::string graphBytes() const override {
    return std::string(onnxTag) + model.SerializeAsString();
  }

  bool hasWeight(StateOp state) const override {
    tensors.check(weights.at(state.getSymName().str()));
    return true;
  }

  void readWeight(StateOp state, Sink sink) const override {
    tensors.read(weights.at(state.getSymName().str()), sink);
  }

private:
  void checkInputs() const {
    for (const onnx::ValueInfoProto *input : userInputs(model.graph()))
      if (!elementTypeFor(input->type().tensor_type().elem_type(), context))
        throw InputError(text(file, ": input '", input->name(), "' must be a tensor of numbers"));
  }

  /// Leaves in `model` just what importing needs: it is what an executable carries.
  void separateWeights() {
    onnx::GraphProto &graph = *model.mutable_graph();
    std::map<std::string, const onnx::ValueInfoProto *> described;
    for (const onnx::ValueInfoProto &value : graph.value_info())
      described[value.name()] = &value;
    for (onnx::TensorProto &tensor : *graph.mutable_initializer()) {
      auto [role, isNew] = roles.try_emplace(
          tensor.name(), roleOf(typeOf(tensor, context), described[tensor.name()]));
      if (!isNew || tensor.name().empty())
        throw InputError(
            text(file, " needs a distinct name for each initializer, not '", tensor.name(), "'"));
      if (!role->second.kind) {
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
    for (onnx::NodeProto &node : *graph.mutable_node()) {
      eraseIf(*node.mutable_metadata_props(), [](auto &entry) {
        return entry.key() != key::modulePath && entry.key() != key::fxNode;
      });
      for (onnx::AttributeProto &attribute : *node.mutable_attribute())
        if (attribute.has_t())
          tensors.embed(*attribute.mutable_t());
    }
  }

  std::string file;
  MLIRContext &context;
  TensorReader tensors;
  onnx::ModelProto model;
  Roles roles;
  std::map<std::string, onnx::TensorProto> weights;
};

} // namespace

std::unique_ptr<Source> readOnnx(std::string_view bytes, const std::filesystem::path &path,
                                 MLIRContext &context) {
  return std::make_unique<OnnxSource>(bytes, path, context);
}

} // namespace acc
