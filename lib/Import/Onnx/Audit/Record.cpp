#include "Record.h"

#include "llvm/ADT/StringExtras.h"

namespace acc::importer {

namespace {

constexpr StringLiteral signatureKey = "pkg.torch.export.ExportedProgram.graph_signature";

/// "%y : ... = call_function[target=torch.ops.aten.linear.default](args = (%x, %w), kwargs = {})".
Call parseCall(StringRef recorded) {
  Call call{recorded.split("torch.ops.aten.").second.split('.').first.str()};
  SmallVector<StringRef> words;
  llvm::SplitString(recorded.split("args = ").second.split("kwargs = ").first, words, "()[], ");
  for (StringRef word : words)
    if (word.consume_front("%") || word == noTensor)
      call.arguments.push_back(word.str());
  // From here on it is like the other layers: input, weight, bias.
  if (call.op == "addmm" && !call.arguments.empty())
    std::rotate(call.arguments.begin(), call.arguments.begin() + 1, call.arguments.end());
  return call;
}

bool isLayer(StringRef op) {
  return op == "linear" || op == "addmm" || op.starts_with("conv") || op.contains("batch_norm") ||
         op.ends_with("layer_norm") || op.ends_with("group_norm");
}

/// Which of a layer's arguments an input is.
std::optional<size_t> slotInLayer(Use use) {
  StringRef op = use.node->op_type();
  if (op == "Mul" || op == "Transpose")
    return 1;
  if (op == "Add")
    return 2;
  if (llvm::is_contained<StringRef>(
          {"Gemm", "MatMul", "Conv", "ConvTranspose", "LayerNormalization", "BatchNormalization"},
          op))
    return use.index;
  return std::nullopt;
}

} // namespace

Record::Record(const Editor &editor) : editor(editor) {
  readSignature(metadata(editor.graph(), signatureKey));
  for (const onnx::NodeProto *node : editor.nodes()) {
    StringRef recorded = metadata(*node, key::fxNode);
    Call &call = calls[recorded];
    if (call.nodes == 0)
      call = parseCall(recorded);
    ++call.nodes;
    for (const std::string &argument : call.arguments)
      if (auto found = byArgument.find(argument); found != byArgument.end())
        all[found->second].isPassed = true;
  }
  calls.erase("");
}

/// Its lines are like "b_mask: BUFFER target='mask' persistent=False".
void Record::readSignature(StringRef signature) {
  for (StringRef line : llvm::split(signature.split("# outputs").first, '\n')) {
    auto [argument, rest] = line.split(": ");
    StringRef kind = rest.split(' ').first;
    StringRef name = rest.split("target='").second.split('\'').first;
    if (kind == "USER_INPUT")
      inputs.insert(argument);
    if ((kind != kind::parameter && kind != kind::buffer) || name.empty())
      continue;
    byName[name] = byArgument[argument] = all.size();
    all.push_back({name.str(), kind == kind::parameter, !rest.contains("persistent=False")});
  }
}

const Entry *Record::find(const llvm::StringMap<size_t> &index, StringRef key) const {
  auto found = index.find(key);
  return found == index.end() ? nullptr : &all[found->second];
}

const Call &Record::callOf(const onnx::NodeProto &node) const {
  static const Call unrecorded;
  auto found = calls.find(metadata(node, key::fxNode));
  return found == calls.end() ? unrecorded : found->second;
}

bool Record::survives(StringRef argument) const {
  return argument == noTensor || inputs.contains(argument) || editor.isTaken(argument);
}

StringRef Record::argumentOf(Use use) const {
  const Call &call = callOf(*use.node);
  ArrayRef<std::string> arguments = call.arguments;
  auto at = [&](size_t slot) -> StringRef {
    return slot < arguments.size() ? StringRef(arguments[slot]) : noTensor;
  };
  if (call.op.empty())
    return "";
  if (use.index < use.node->input_size() && llvm::is_contained(arguments, use.value()))
    return use.value();
  if (isLayer(call.op)) {
    if (use.node->op_type() == "InstanceNormalization" && use.index > 0)
      return noTensor;
    // Only a weight can be told from the other operand of a product or sum.
    std::optional<size_t> slot = slotInLayer(use);
    return slot && (std::cmp_equal(*slot, use.index) || editor.initializer(use.value())) ? at(*slot)
                                                                                         : "";
  }
  // The optimiser fuses other calls into a Gemm, which then has more inputs than its record.
  if (use.is("Gemm", 2) || use.index == use.node->input_size())
    return "";
  if (call.nodes == 1 &&
      llvm::is_contained<StringRef>({"Add", "Sub", "Mul", "Div", "MatMul", "Concat", "Gather"},
                                    use.node->op_type()) &&
      call.op != "rsub")
    return at(use.index);

  // Otherwise by elimination, for an input that comes from outside the call.
  const onnx::NodeProto *producer = editor.producerOf(use.value());
  if (producer && &callOf(*producer) == &call)
    return "";
  SmallVector<StringRef> vanished;
  for (const std::string &argument : arguments)
    if (!survives(argument))
      vanished.push_back(argument);
  return vanished.empty() ? noTensor : vanished.size() == 1 ? vanished.front() : "";
}

SmallVector<StringRef> Record::foldedInto(StringRef name) const {
  SmallVector<StringRef> sources;
  llvm::SplitString(editor.note(name, key::foldedFrom), sources, "[]', ");
  return sources;
}

SmallVector<const Entry *> Record::parametersIn(StringRef name) const {
  SmallVector<const Entry *> parameters;
  for (StringRef source : foldedInto(name))
    if (const Entry *entry = named(source); entry && entry->isParameter)
      parameters.push_back(entry);
  return parameters;
}

} // namespace acc::importer
