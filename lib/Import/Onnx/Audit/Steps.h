// The steps of the audit, and the wording that they share.
#pragma once

#include "Editor.h"

namespace acc::importer {

class Record;

// For PyTorch's exporter, which leaves a record of the original model. In order:
void restoreArguments(Editor &editor, const Record &record, Findings &findings);
void unfoldParameters(Editor &editor, const Record &record, Findings &findings);
void reportLosses(Editor &editor, const Record &record, Findings &findings);
void reportBlindSpots(const Editor &editor, Findings &findings);

/// For PyTorch's older exporter, which leaves only names.
void auditTracedExport(Editor &editor, Findings &findings);

// For any file.
/// Some exporters call every unknown size "?", which does not make them equal.
void separateUnknownSizes(onnx::GraphProto &graph);
/// A decoder that was exported for generation takes its earlier keys and values. Training has none.
void emptyThePast(onnx::GraphProto &graph, Findings &findings);
/// Makes initializers of the weights that are Constant nodes.
void liftConstantWeights(Editor &editor, bool isFromPyTorch);
/// Marks the buffers and constants that only their use or their values give away.
void inferKinds(Editor &editor, Findings &findings);
/// Says what is trained of the tensors whose kind nothing has told.
void reportGuessedKinds(const Editor &editor, Findings &findings);
/// Stores a constant that repeats along a dimension once, so that the batch can change.
void compactConstants(Editor &editor);

bool isWeightOfLayer(Use use);
/// Whether a matrix of floats is the mask of causal attention.
bool looksLikeMask(const Editor &editor, const Tensor &tensor);
/// Replaces a tensor by an Expand of its first slice along each of `dims`. Returns that slice.
Tensor &collapse(Editor &editor, Tensor &tensor, ArrayRef<int64_t> dims, const std::string &name);
/// Whether the tensor has several slices along `dim`, all equal.
bool repeatsAlong(const Editor &editor, const Tensor &tensor, int64_t dim);

/// "'a', 'b' and 7 more".
std::string quoted(ArrayRef<std::string> names);
/// Adds "`subject` 'a', 'b'`rest`" to `lines`, unless there are no names.
void report(std::vector<std::string> &lines, StringRef subject, ArrayRef<std::string> names,
            const Twine &rest);

namespace advice {
inline constexpr StringLiteral unoptimised =
    "; export with torch.onnx.export(model.train(), ..., optimize=False)";
inline constexpr StringLiteral training =
    "; export with dynamo=False, training=torch.onnx.TrainingMode.TRAINING, "
    "do_constant_folding=False";
inline constexpr StringLiteral onlyInScripts =
    ". Nor does it show a custom backward, a change to a buffer, or what `if self.training` does "
    "in evaluation; "
    "acc-launch keeps those when it runs the script itself";
} // namespace advice

/// The two parts of a name such as "layers.0.weight".
inline StringRef ownerOf(StringRef name) {
  return name.contains('.') ? name.rsplit('.').first : "";
}
inline StringRef leafOf(StringRef name) { return name.substr(name.rfind('.') + 1); }
inline std::string memberOf(StringRef owner, StringRef leaf) {
  return owner.empty() ? leaf.str() : (owner + "." + leaf).str();
}

/// Without the "_3" by which exporters tell repeated names apart.
StringRef stemOf(StringRef name);

} // namespace acc::importer
