// The audit of files from PyTorch's older, tracing exporter. All its evidence is in names: tensors
// keep theirs unless they were folded, and nodes are named after their modules.
#include "Steps.h"

#include "acc/Support/Text.h"

#include "llvm/ADT/StringExtras.h"

#include <set>

namespace acc::importer {

namespace {

/// Whether the exporter, or a tool after it, made the name up.
bool isAnonymous(StringRef name) {
  return name.contains("::") || name.contains('/') || llvm::all_of(name, llvm::isDigit) ||
         stemOf(name) == "val";
}

/// The module of "/net/layers.0/fc/MatMul" is "net.layers.0.fc". A numbered module repeats the
/// name of its container: "/net/net.0/Conv" is in "net.0".
std::string modulePathOf(const onnx::NodeProto &node) {
  constexpr size_t longestPath = 1024;
  StringRef scopes = node.name();
  if (scopes.size() > longestPath || !scopes.consume_front("/") || !scopes.contains('/'))
    return "";
  std::string path;
  StringRef outer;
  for (StringRef scope : llvm::split(scopes.rsplit('/').first, '/')) {
    StringRef added = scope;
    if (!outer.empty() && added.consume_front(outer) && added.consume_front("."))
      path = memberOf(path, added);
    else
      path = memberOf(path, scope);
    outer = scope;
  }
  return path;
}

/// Buffers that models commonly have. The file does not tell them from parameters.
bool soundsLikeBuffer(StringRef leaf) {
  return leaf == "pe" || leaf == "masked_bias" || leaf == "mean" || leaf == "std" ||
         leaf.ends_with("inv_freq") || leaf.ends_with("mask") || leaf.ends_with("_cached") ||
         leaf.starts_with("running_");
}

class TraceAuditor {
public:
  TraceAuditor(Editor &editor, Findings &findings) : editor(editor), findings(findings) {
    for (const onnx::NodeProto *node : editor.nodes()) {
      std::string path = modulePathOf(*node);
      modules.insert(path);
      for (StringRef outer = ownerOf(path); !outer.empty() && containers.insert(outer).second;)
        outer = ownerOf(outer);
    }
  }

  void run() {
    separateMerged();
    for (Tensor *tensor : editor.initializers())
      if (isAnonymous(tensor->name()))
        restoreTransposed(*tensor);
    for (Tensor *tensor : editor.initializers()) {
      if (!editor.note(tensor->name(), key::kind).empty())
        continue;
      if (isAnonymous(tensor->name()))
        classifyAnonymous(*tensor);
      else
        classifyNamed(*tensor);
    }
    for (onnx::NodeProto *node : editor.nodes())
      if (node->op_type() == "Gather" && node->input_size() == 2 && integerOf(*node, "axis") == 0)
        restorePadding(*node);
    reportAll();
  }

private:
  /// Of equal tensors the exporter keeps one, and makes each other name an Identity of it. A tied
  /// tensor has only one name by then.
  void separateMerged() {
    llvm::StringSet<> outputs;
    for (const onnx::ValueInfoProto &output : editor.graph().output())
      outputs.insert(output.name());
    for (onnx::NodeProto *node : editor.nodes()) {
      if (node->op_type() != "Identity" || node->input_size() != 1 || node->output_size() != 1 ||
          node->name().starts_with('/') || !node->metadata_props().empty())
        continue;
      const std::string &name = node->output(0);
      const Tensor *kept = editor.initializer(node->input(0));
      if (!kept || outputs.contains(name) || editor.initializer(name) ||
          (isAnonymous(name) && !name.starts_with("onnx::")))
        continue;
      editor.removeNode(*node);
      editor.copy(*kept, name, "");
      restored.push_back(name);
    }
  }

  /// The name of the weight that a product stands for, or "": after its bias, or else its module.
  std::string weightNameOf(const onnx::NodeProto &product) const {
    std::vector<Use> uses =
        product.output().empty() ? std::vector<Use>() : editor.usesOf(product.output(0));
    if (uses.size() == 1 && uses[0].node->op_type() == "Add" && uses[0].node->input_size() == 2) {
      StringRef bias = uses[0].node->input(1 - uses[0].index);
      if (editor.initializer(bias) && !isAnonymous(bias) && bias.consume_back("bias"))
        return (bias + "weight").str();
    }
    std::string path = modulePathOf(product);
    // A second product in a module, or one beside other modules, is no plain linear layer.
    if (path.empty() || containers.contains(path) || !product.name().ends_with("/MatMul"))
      return "";
    return memberOf(firstCallOf(path), "weight");
  }

  /// The second call of the module "fc" is in the scope "fc_1".
  StringRef firstCallOf(StringRef path) const {
    return modules.contains(stemOf(path).str()) ? stemOf(path) : path;
  }

  void restoreTransposed(Tensor &tensor) {
    std::vector<Use> uses = editor.usesOf(tensor.name());
    if (tensor.dims_size() != 2 || uses.empty() || !editor.note(tensor.name(), key::kind).empty() ||
        !llvm::all_of(uses, [](Use use) { return use.is("MatMul", 1); }))
      return;
    std::string name = weightNameOf(*uses.front().node);
    if (name.empty())
      return;
    Tensor *own = editor.initializer(name);
    if (editor.isTaken(name) && !(own && editor.startsLikeTranspose(tensor, *own)))
      return;
    if (!own)
      suspectTie(tensor, name);
    editor.addNode("Transpose", {name}, tensor.name());
    editor.release(tensor);
    if (own)
      return;
    transposeLazily(tensor);
    editor.adopt(tensor, name, kind::parameter);
    restored.push_back(name);
    wasFolded = true;
    if (!editor.initializer(memberOf(ownerOf(name), "bias")) &&
        !std::exchange(hasGuessedName, true))
      findings.remarks.push_back(
          text("weights without a bias, such as '", name,
               "', are named after their nodes, which omit containers that are never called; check "
               "that model.safetensors loads",
               advice::training.str()));
  }

  /// A head that was initialised as a copy of the embedding looks the same as a tied one.
  void suspectTie(const Tensor &head, const std::string &name) {
    if (!tables) {
      tables.emplace();
      for (const onnx::NodeProto *node : editor.nodes())
        if (node->op_type() == "Gather" && !node->input().empty())
          if (const Tensor *table = editor.initializer(node->input(0)))
            (*tables)[dimsOf(*table)] = table;
    }
    auto table = tables->find({head.dims(1), head.dims(0)});
    if (table != tables->end() && editor.startsLikeTranspose(head, *table->second))
      findings.warnings.push_back(
          text("'", name, "' looks equal to '", table->second->name(),
               "'. If they were tied, the exporter has undone that, and they will be trained apart",
               advice::training.str()));
  }

  void classifyAnonymous(const Tensor &tensor) {
    const std::string &name = tensor.name();
    std::vector<Use> uses = editor.usesOf(name);
    if (holdsFloats(tensor) && llvm::any_of(uses, isWeightOfLayer)) {
      editor.setNote(name, key::kind, kind::parameter);
      std::string path = modulePathOf(*uses.front().node);
      std::string label = path.empty() ? name : text(name, "' of '", path);
      (uses.front().node->op_type().starts_with("Conv") ? fused : unnamed).push_back(label);
      if (uses.front().is("MatMul", 1) && tensor.dims_size() == 2)
        suspectTie(tensor, name);
    } else if (holdsFloats(tensor) && product(dimsOf(tensor)) > 1 &&
               !StringRef(name).contains("Constant")) {
      freeze(name);
      unknown.push_back(name);
    } else {
      editor.setNote(name, key::kind, kind::constant);
    }
  }

  /// Only the tensors of `state_dict` have names.
  void classifyNamed(const Tensor &tensor) {
    const std::string &name = tensor.name();
    StringRef leaf = leafOf(name);
    if (!holdsFloats(tensor) || leaf.starts_with("running_") || looksLikeMask(editor, tensor)) {
      editor.setNote(name, key::kind, kind::buffer);
    } else if (soundsLikeBuffer(leaf)) {
      freeze(name);
      guessedBuffers.push_back(name);
    } else {
      editor.setNote(name, key::kind, kind::parameter);
      if (!leaf.contains("weight") && !leaf.contains("bias"))
        guessedParameters.push_back(name);
      if (leaf == "weight")
        nameTies(name);
    }
  }

  void freeze(const std::string &name) {
    editor.setNote(name, key::kind, kind::parameter);
    editor.setNote(name, key::requiresGrad, "False");
  }

  /// A layer that has no weight of its own, and uses another's, has the two tied.
  void nameTies(const std::string &name) {
    // Scopes skip the containers that are never called, so only a known owner proves anything.
    if (!modules.contains(ownerOf(name).str()))
      return;
    for (Use use : editor.usesOf(name)) {
      std::string path = modulePathOf(*use.node);
      std::string alias = memberOf(firstCallOf(path), "weight");
      if ((use.is("Transpose", 0) || use.is("Gather", 0) || isWeightOfLayer(use)) &&
          !path.empty() && !containers.contains(path) && !editor.isTaken(alias))
        editor.addAlias(name, alias);
    }
  }

  /// An embedding's padding row starts as zeros, and stays so.
  void restorePadding(onnx::NodeProto &lookup) {
    const Tensor *table = editor.initializer(lookup.input(0));
    if (!table || table->dims_size() != 2 || table->dims(1) < 2 || table->dims(0) < 3 ||
        !holdsFloats(*table) || leafOf(table->name()) != "weight" || !editor.reader().has(*table))
      return;
    int64_t width = table->dims(1);
    int64_t rowsAtOnce = ceilDiv(1 << 20, width);
    SmallVector<int64_t> zeros;
    for (int64_t first = 0; first < table->dims(0) && zeros.size() < 2; first += rowsAtOnce) {
      int64_t rows = std::min(rowsAtOnce, table->dims(0) - first);
      SmallVector<float> values = editor.reader().floats(*table, first * width, rows * width);
      for (int64_t row : llvm::seq(rows))
        if (llvm::all_of(ArrayRef(values).slice(row * width, width),
                         [](float x) { return x == 0; }))
          zeros.push_back(first + row);
    }
    if (zeros.size() != 1)
      return;
    addMetadata(lookup, key::paddingIndex, text(zeros.front()));
    findings.remarks.push_back(
        text("row ", zeros.front(), " of '", table->name(),
             "' alone is zero, so it is taken for padding_idx, and gets no gradient"));
  }

  void reportAll() {
    findings.blindSpots =
        "an ONNX file from dynamo=False does not show detach(), torch.no_grad() or padding_idx, so "
        "gradients pass where those would stop them; torch.export.save keeps all three" +
        advice::onlyInScripts.str();
    std::erase_if(restored, isAnonymous);
    report(findings.remarks, "restored what the exporter merged or transposed:", restored, "");
    report(findings.remarks, "the file does not tell parameters from buffers, so by their names",
           guessedBuffers, " are not trained; --train changes that");
    report(findings.remarks, "the file does not tell parameters from buffers, so",
           guessedParameters, " are trained; --freeze changes that");
    report(findings.warnings, "the exporter folded BatchNorm into the convolutions' weights", fused,
           ", which are trained without it, and saved under those names" + advice::training);
    report(findings.warnings, "the exporter rearranged and renamed the weights", unnamed,
           ", so model.safetensors will lack their original names" + advice::training);
    report(findings.warnings, "the exporter computed", unknown,
           " from parameters or buffers that model.safetensors will lack; they are trained only if "
           "--train names them" +
               advice::training);
    bool hasDropout = llvm::any_of(
        editor.nodes(), [](const onnx::NodeProto *node) { return node->op_type() == "Dropout"; });
    if (!hasDropout && (wasFolded || !fused.empty() || !unnamed.empty()))
      findings.warnings.push_back(
          ("the file was exported for inference, so any dropout is gone" + advice::training).str());
  }

  Editor &editor;
  Findings &findings;
  /// The modules that have nodes of their own, and those that have other modules.
  std::set<std::string> modules;
  llvm::StringSet<> containers;
  /// An embedding table of each shape.
  std::optional<std::map<Shape, const Tensor *>> tables;
  bool wasFolded = false;
  bool hasGuessedName = false;
  std::vector<std::string> restored, fused, unnamed, unknown, guessedBuffers, guessedParameters;
};

} // namespace

void auditTracedExport(Editor &editor, Findings &findings) { TraceAuditor(editor, findings).run(); }

} // namespace acc::importer
