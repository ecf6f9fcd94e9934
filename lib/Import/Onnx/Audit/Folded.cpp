// Deals with the initializers that PyTorch's optimiser computed from parameters, and says which of
// the model's tensors the file has lost for good.
#include "Record.h"
#include "Steps.h"

#include "acc/Support/Text.h"

#include "llvm/ADT/StringExtras.h"

namespace acc::importer {

namespace {

class Unfolder {
public:
  Unfolder(Editor &editor, const Record &record) : editor(editor), record(record) {}

  void run(Findings &findings) {
    for (Tensor *tensor : editor.initializers()) {
      std::string name = tensor->name();
      if (const Entry *entry = record.named(name))
        editor.setNote(name, key::kind, entry->kind());
      else if (!editor.note(name, key::kind).empty())
        continue;
      else if (record.parametersIn(name).empty())
        editor.setNote(name, key::kind, kind::constant);
      else if (editor.usesOf(name).empty() && !isOutput(name))
        editor.release(*tensor);
      else
        unfold(*tensor);
    }
    report(findings.remarks, "the exporter expanded", expanded,
           " to the batch; each is saved with a first dimension of 1");
    report(findings.warnings, "the exporter folded", replaced.getArrayRef(),
           " into other tensors, which are trained and saved instead, as " + quoted(standIns) +
               advice::unoptimised);
  }

private:
  bool isOutput(StringRef name) const {
    return llvm::any_of(editor.graph().output(),
                        [&](const onnx::ValueInfoProto &output) { return output.name() == name; });
  }

  /// A folded value keeps the name of the last call that went into it.
  void unfold(Tensor &tensor) {
    std::string name = tensor.name();
    StringRef op = stemOf(name);
    SmallVector<const Entry *> sources = record.parametersIn(name);
    const Entry &source = *sources.front();
    // The exporter's own values, such as shapes, are all named alike.
    bool isOneCall = llvm::count_if(record.foldedInto(name),
                                    [](StringRef value) { return stemOf(value) != "val"; }) == 1;
    bool isBatched = tensor.dims_size() > 1 && repeatsAlong(editor, tensor, 0);
    bool isOneRow = tensor.dims_size() > 1 && tensor.dims(0) == 1 &&
                    fixedBatchOf(editor.graph()) == 1 && editor.contentsOf(tensor);

    if (isOneCall && (op == "t" || op == "numpy_t" || op == "transpose") &&
        restoreTransposed(tensor, source))
      return;
    if (isOneCall && (op == "expand" || op == "repeat") && (isBatched || isOneRow) &&
        !editor.isTaken(source.name)) {
      editor.setNote(collapse(editor, tensor, 0, source.name).name(), key::kind, kind::parameter);
      return expanded.push_back(source.name);
    }

    Tensor *standIn = op == "embedding" && sources.size() == 1 ? distinctRows(tensor) : nullptr;
    if (!standIn && isBatched && tensor.dims(0) == fixedBatchOf(editor.graph()))
      standIn = &collapse(editor, tensor, 0, editor.freshName(name + ".row"));
    standIns.push_back((standIn ? standIn : &tensor)->name());
    editor.setNote(standIns.back(), key::kind, kind::parameter);
    for (const Entry *entry : sources)
      replaced.insert(entry->name);
  }

  bool restoreTransposed(Tensor &tensor, const Entry &source) {
    const Tensor *own = editor.initializer(source.name);
    if (tensor.dims_size() != 2 ||
        (editor.isTaken(source.name) && !(own && editor.startsLikeTranspose(tensor, *own))))
      return false;
    editor.addNode("Transpose", {source.name}, tensor.name());
    editor.release(tensor);
    if (!own) {
      transposeLazily(tensor);
      editor.adopt(tensor, source.name, kind::parameter);
    }
    return true;
  }

  /// Turns a lookup at constant positions back into one, in the rows that it found: rows that came
  /// from one place must stay equal. Returns that table.
  Tensor *distinctRows(Tensor &tensor) {
    Shape shape = dimsOf(tensor);
    std::optional<std::string> bytes = editor.contentsOf(tensor);
    // Equal rows of zeros say nothing of where they came from.
    if (shape.size() < 2 || !bytes || bytes->find_first_not_of('\0') == std::string::npos)
      return nullptr;
    int64_t width = shape.pop_back_val();
    size_t rowBytes = width * storedSize(tensor.data_type());
    llvm::StringMap<int64_t> positions;
    std::string rows;
    SmallVector<int64_t> indices;
    for (size_t start = 0; start < bytes->size(); start += rowBytes) {
      StringRef row = StringRef(*bytes).substr(start, rowBytes);
      auto [position, isNew] = positions.try_emplace(row, positions.size());
      if (isNew)
        rows += row;
      indices.push_back(position->second);
    }
    std::string name = tensor.name();
    Tensor &table = editor.add(editor.freshName(name + ".rows"), kind::parameter,
                               tensor.data_type(), {positions.size(), width}, rows);
    std::string lookup = editor.addIntegers(name + ".indices", indices);
    *editor.initializer(lookup)->mutable_dims() = {shape.begin(), shape.end()};
    editor.release(tensor);
    editor.addNode("Gather", {table.name(), lookup}, name);
    return &table;
  }

  Editor &editor;
  const Record &record;
  std::vector<std::string> expanded, standIns;
  SetVector<std::string, std::vector<std::string>, llvm::StringSet<>> replaced;
};

/// The dropout modules that the file has, but that drop nothing in it.
std::vector<std::string> idleDropouts(const Editor &editor) {
  llvm::MapVector<StringRef, bool> drops;
  for (const onnx::NodeProto *node : editor.nodes())
    if (auto [path, type] = moduleOf(*node); leafOf(type).starts_with("Dropout"))
      drops[path] |= node->op_type() != "Identity";
  std::vector<std::string> idle;
  for (auto [path, isActive] : drops)
    if (!isActive)
      idle.push_back(path.str());
  return idle;
}

} // namespace

void unfoldParameters(Editor &editor, const Record &record, Findings &findings) {
  Unfolder(editor, record).run(findings);
}

void reportLosses(Editor &editor, const Record &record, Findings &findings) {
  std::vector<std::string> missing, foldedNorms;
  for (const Entry &entry : record.entries()) {
    // PyTorch loads a BatchNorm without its counter, even strictly.
    if (!entry.isSaved || editor.isTaken(entry.name) || leafOf(entry.name) == "num_batches_tracked")
      continue;
    missing.push_back(entry.name);
    if (leafOf(entry.name) == "running_mean")
      foldedNorms.push_back(ownerOf(entry.name).str());
  }
  report(findings.warnings, "the file has lost BatchNorm", foldedNorms,
         ", which the exporter folds into a convolution in evaluation mode" + advice::training);
  report(findings.warnings, "model.safetensors will lack", missing,
         ", which the exporter folded, merged, or dropped as unused or tied; load it with "
         "strict=False, or compile a .pt2 file from torch.export");
  report(findings.remarks, "dropout does nothing in", idleDropouts(editor),
         ": its rate is 0, or the model was exported without model.train()");
}

void reportBlindSpots(const Editor &editor, Findings &findings) {
  // The record is like "['torch.nn.modules.linear.Linear', 'aten.linear.default']".
  auto runsOwnCode = [](const onnx::NodeProto *node) {
    SmallVector<StringRef> classes;
    llvm::SplitString(metadata(*node, "pkg.torch.onnx.class_hierarchy"), classes, "[]', ");
    return classes.size() > 1 && !llvm::all_of(ArrayRef(classes).drop_back(), [](StringRef name) {
             return name.starts_with("torch.nn.modules.");
           });
  };
  if (llvm::any_of(editor.nodes(), runsOwnCode))
    findings.blindSpots =
        "an ONNX file does not show torch.no_grad(), so gradients pass where that "
        "would stop them; torch.export.save keeps it" +
        advice::onlyInScripts.str();
}

} // namespace acc::importer
