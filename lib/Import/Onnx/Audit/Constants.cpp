// Tells constants and buffers from parameters where nothing records it, and stores them compactly.
#include "Steps.h"

#include "acc/Support/Text.h"

namespace acc::importer {

namespace {

bool isStatistic(Use use) {
  return use.is("BatchNormalization", 3) || use.is("BatchNormalization", 4);
}

/// Whether the input is a setting of its op, or something that no model learns.
bool isSetting(Use use, bool isOneNumber) {
  StringRef op = use.node->op_type();
  auto isAmong = [&](std::initializer_list<StringRef> ops) { return llvm::is_contained(ops, op); };
  if (isAmong({"Range", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Shape"}))
    return true;
  if (isAmong({"Clip", "Pad", "Pow", "Div", "Dropout", "Resize", "Upsample", "OneHot",
               "RotaryEmbedding", "SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"}))
    return use.index > 0;
  return use.is("Attention", 3) || (isOneNumber && isAmong({"Mul", "Sub", "Where", "Max", "Min"}));
}

/// Before opset 14 an op in training mode has more outputs, and since then an attribute.
bool normalisesByStatistics(const onnx::NodeProto &node) {
  return node.op_type() == "BatchNormalization" && node.output_size() == 1 &&
         integerOf(node, "training_mode") == 0;
}

bool repeats(StringRef bytes, ArrayRef<int64_t> shape, int64_t dim) {
  if (shape[dim] < 2 || bytes.empty())
    return false;
  size_t slice = bytes.size() / product(shape.take_front(dim + 1));
  size_t block = slice * shape[dim];
  for (size_t start = 0; start < bytes.size(); start += block)
    if (bytes.substr(start, block - slice) != bytes.substr(start + slice, block - slice))
      return false;
  return true;
}

} // namespace

bool isWeightOfLayer(Use use) {
  StringRef op = use.node->op_type();
  if (op == "LSTM" || op == "GRU" || op == "RNN")
    return use.index >= 1 && use.index <= 3;
  if (op == "Gemm" || op.starts_with("Conv") || op.ends_with("Normalization"))
    return use.index == 1 || use.index == 2;
  return use.is("MatMul", 1) || use.is("PRelu", 1);
}

bool looksLikeMask(const Editor &editor, const Tensor &tensor) {
  constexpr float maskedOut = -1e4F;
  Shape shape = dimsOf(tensor);
  if (shape.size() < 2 || shape.back() < 3 || shape.back() != shape[shape.size() - 2] ||
      product(shape) != shape.back() * shape.back() || !editor.reader().has(tensor))
    return false;
  // The first two rows decide: a causal mask keeps one entry, then two.
  int64_t size = shape.back();
  SmallVector<float> rows = editor.reader().floats(tensor, 0, 2 * size);
  float kept = rows[0], hidden = rows[1];
  bool multiplies = kept == 1 && hidden == 0;
  bool adds = kept == 0 && hidden <= maskedOut;
  if (!multiplies && !adds)
    return false;
  return llvm::all_of(llvm::seq(2 * size), [&](int64_t position) {
    return rows[position] == (position % size <= position / size ? kept : hidden);
  });
}

/// Whether the use adds one number to the result of an activation, as GELU's `1 + tanh` does. A
/// bias follows a product.
static bool shiftsActivation(const Editor &editor, Use use) {
  const onnx::NodeProto *source = use.node->op_type() == "Add" && use.node->input_size() == 2
                                      ? editor.producerOf(use.node->input(1 - use.index))
                                      : nullptr;
  return source &&
         llvm::is_contained({"Tanh", "Erf", "Sigmoid", "Exp", "Sqrt", "Pow", "ReduceMean"},
                            source->op_type());
}

void inferKinds(Editor &editor, Findings &findings) {
  for (const Tensor *tensor : editor.initializers()) {
    const std::string &name = tensor->name();
    std::vector<Use> uses = editor.usesOf(name);
    bool isOneNumber = product(dimsOf(*tensor)) == 1;
    if (llvm::any_of(uses, isStatistic) && editor.note(name, key::kind) != kind::buffer)
      editor.setNote(name, key::kind, kind::buffer);
    else if (!editor.note(name, key::kind).empty() || !holdsFloats(*tensor) || uses.empty())
      continue;
    else if (llvm::all_of(uses,
                          [&](Use use) {
                            return isSetting(use, isOneNumber) ||
                                   (isOneNumber && shiftsActivation(editor, use));
                          }) ||
             looksLikeMask(editor, *tensor))
      editor.setNote(name, key::kind, kind::constant);
  }

  std::vector<std::string> frozenNorms;
  for (const onnx::NodeProto *node : editor.nodes())
    if (normalisesByStatistics(*node))
      frozenNorms.push_back(node->name().empty() ? node->output(0) : node->name());
  report(findings.warnings, "BatchNorm is in evaluation mode at", frozenNorms,
         ", so it trains with fixed statistics; from PyTorch" + advice::training.drop_front());
}

void reportGuessedKinds(const Editor &editor, Findings &findings) {
  std::vector<std::string> trained;
  for (const Tensor *tensor : editor.initializers())
    if (holdsFloats(*tensor) && tensor->dims_size() > 0 &&
        editor.note(tensor->name(), key::kind).empty())
      trained.push_back(tensor->name());
  report(findings.remarks, "the file does not say which tensors are parameters, so by their use",
         trained, " are trained; --explain lists them, and --train and --freeze change that");
}

bool repeatsAlong(const Editor &editor, const Tensor &tensor, int64_t dim) {
  std::optional<std::string> bytes = editor.contentsOf(tensor);
  return bytes && repeats(*bytes, dimsOf(tensor), dim);
}

Tensor &collapse(Editor &editor, Tensor &tensor, ArrayRef<int64_t> dims, const std::string &name) {
  Shape shape = dimsOf(tensor);
  std::string bytes = editor.reader().stored(tensor, 0, product(shape));
  for (int64_t dim : dims) {
    size_t slice = bytes.size() / product(ArrayRef(shape).take_front(dim + 1));
    std::string kept;
    for (size_t start = 0; start < bytes.size(); start += slice * shape[dim])
      kept.append(bytes, start, slice);
    bytes = std::move(kept);
    shape[dim] = 1;
  }
  std::string whole = editor.addIntegers(name + ".shape", dimsOf(tensor));
  editor.addNode("Expand", {name, whole}, tensor.name());
  return editor.add(name, kind::constant, editor.release(tensor).data_type(), shape, bytes);
}

void compactConstants(Editor &editor) {
  std::optional<int64_t> batch = fixedBatchOf(editor.graph());
  if (!batch || *batch < 2)
    return;
  for (Tensor *tensor : editor.initializers()) {
    if (editor.note(tensor->name(), key::kind) != kind::constant || !holdsFloats(*tensor) ||
        llvm::none_of(tensor->dims(), [&](int64_t size) { return size % *batch == 0; }))
      continue;
    std::optional<std::string> bytes = editor.contentsOf(*tensor);
    Dims dims = llvm::filter_to_vector(dimRange(0, tensor->dims_size()), [&](int64_t dim) {
      return bytes && repeats(*bytes, dimsOf(*tensor), dim);
    });
    if (!dims.empty())
      collapse(editor, *tensor, dims, editor.freshName(tensor->name() + ".slice"));
  }
}

} // namespace acc::importer
