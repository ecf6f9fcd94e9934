// Paddle's exporter, and any of a frozen model, writes weights as Constant nodes.
#include "Steps.h"

namespace acc::importer {

namespace {

/// The values that the elements of an input reach. Its shape does not count.
llvm::StringSet<> findDataFlow(const Editor &editor) {
  llvm::StringSet<> reached;
  for (const onnx::ValueInfoProto *input : userInputs(editor.graph()))
    reached.insert(input->name());
  for (const onnx::NodeProto *node : editor.nodes())
    if (node->op_type() != "Shape" && node->op_type() != "Size" &&
        llvm::any_of(node->input(),
                     [&](const std::string &name) { return reached.contains(name); }))
      reached.insert_range(node->output());
  return reached;
}

/// The uses of a value, beyond the ops that only rearrange it.
std::vector<Use> finalUses(const Editor &editor, StringRef name) {
  std::vector<Use> found;
  llvm::StringSet<> seen;
  for (std::vector<Use> pending = editor.usesOf(name); !pending.empty();) {
    Use use = pending.back();
    pending.pop_back();
    bool rearranges = use.index == 0 && use.node->output_size() == 1 &&
                      llvm::is_contained({"Identity", "Cast", "Reshape", "Transpose", "Squeeze",
                                          "Unsqueeze", "Expand", "Tile", "Slice"},
                                         use.node->op_type());
    if (!rearranges)
      found.push_back(use);
    else if (seen.insert(use.node->output(0)).second)
      llvm::append_range(pending, editor.usesOf(use.node->output(0)));
  }
  return found;
}

const Tensor *floatsIn(const onnx::NodeProto &node) {
  bool isTensor = node.op_type() == "Constant" && node.output_size() == 1 &&
                  node.attribute_size() == 1 && node.attribute(0).has_t();
  const Tensor *tensor = isTensor ? &node.attribute(0).t() : nullptr;
  return tensor && holdsFloats(*tensor) && tensor->dims_size() > 0 ? tensor : nullptr;
}

/// Whether the use adds to a product with a single feature, whose bias is one number.
bool followsSingleFeature(const Editor &editor, Use use) {
  const onnx::NodeProto *product = use.node->op_type() == "Add" && use.node->input_size() == 2
                                       ? editor.producerOf(use.node->input(1 - use.index))
                                       : nullptr;
  const onnx::NodeProto *source =
      product && product->input_size() > 1 ? editor.producerOf(product->input(1)) : nullptr;
  const Tensor *weight = source ? floatsIn(*source) : nullptr;
  return weight && ((product->op_type() == "MatMul" && dimsOf(*weight).back() == 1) ||
                    (product->op_type() == "Conv" && weight->dims(0) == 1));
}

} // namespace

void liftConstantWeights(Editor &editor, bool isFromPyTorch) {
  llvm::StringSet<> data = findDataFlow(editor);
  auto meetsData = [&](Use use) {
    return llvm::any_of(use.node->input(),
                        [&](const std::string &name) { return data.contains(name); });
  };
  auto isOfLayer = [&](Use use) {
    return meetsData(use) && (isWeightOfLayer(use) || use.is("MatMul", 0) || use.is("Gather", 0) ||
                              use.node->op_type() == "BatchNormalization");
  };
  std::vector<onnx::NodeProto *> weights;
  bool hasLayer = false;
  for (onnx::NodeProto *node : editor.nodes()) {
    const Tensor *tensor = floatsIn(*node);
    if (!tensor)
      continue;
    auto scalesOrShifts = [&](Use use) {
      return meetsData(use) && llvm::is_contained({"Add", "Mul", "Concat"}, use.node->op_type()) &&
             (product(dimsOf(*tensor)) > 1 || followsSingleFeature(editor, use));
    };
    std::vector<Use> uses = finalUses(editor, node->output(0));
    hasLayer = hasLayer || llvm::any_of(uses, isOfLayer);
    if (llvm::any_of(uses, isOfLayer) || llvm::any_of(uses, scalesOrShifts))
      weights.push_back(node);
  }
  // Beside initializers, PyTorch's Constant nodes are what they say.
  bool hasWeights = llvm::any_of(editor.initializers(), [](const Tensor *tensor) {
    return holdsFloats(*tensor) && tensor->dims_size() > 0;
  });
  if (!hasWeights || (hasLayer && !isFromPyTorch))
    for (onnx::NodeProto *node : weights)
      editor.lift(*node);
}

} // namespace acc::importer
