#include "Record.h"
#include "Steps.h"

#include "acc/Support/Text.h"

namespace acc::importer {

namespace {

/// Tools that rewrite an export may sign it themselves, but they keep its names.
bool wasTraced(const onnx::ModelProto &model) {
  return model.producer_name() == "pytorch" ||
         llvm::any_of(model.graph().initializer(),
                      [](const Tensor &tensor) { return tensor.name().starts_with("onnx::"); });
}

bool canExpand(const onnx::ModelProto &model) {
  constexpr int64_t firstWithExpand = 8;
  return llvm::any_of(model.opset_import(), [](const onnx::OperatorSetIdProto &opset) {
    return isStandard(opset.domain()) && opset.version() >= firstWithExpand;
  });
}

} // namespace

Findings audit(onnx::ModelProto &model, const TensorReader &tensors, bool trains) {
  Findings findings;
  separateUnknownSizes(*model.mutable_graph());
  if (trains)
    emptyThePast(*model.mutable_graph(), findings);
  Editor editor(*model.mutable_graph(), tensors);
  Record record(editor);
  bool isTraced = wasTraced(model);
  if (!record.entries().empty()) {
    restoreArguments(editor, record, findings);
    unfoldParameters(editor, record, findings);
    reportLosses(editor, record, findings);
    reportBlindSpots(editor, findings);
  } else if (isTraced) {
    auditTracedExport(editor, findings);
  }
  if (trains && record.entries().empty())
    liftConstantWeights(editor, /*isFromPyTorch=*/isTraced);
  inferKinds(editor, findings);
  reportGuessedKinds(editor, findings);
  if (canExpand(model))
    compactConstants(editor);
  editor.finish();
  // Earlier versions want every initializer among the inputs.
  model.set_ir_version(std::max<int64_t>(model.ir_version(), onnx::IR_VERSION_2019_1_22));
  return findings;
}

std::string quoted(ArrayRef<std::string> names) {
  constexpr size_t mostNamed = 12;
  std::string list = "'" + join(names.take_front(mostNamed), "', '") + "'";
  return names.size() > mostNamed ? text(list, " and ", names.size() - mostNamed, " more") : list;
}

void report(std::vector<std::string> &lines, StringRef subject, ArrayRef<std::string> names,
            const Twine &rest) {
  if (!names.empty())
    lines.push_back((subject + " " + quoted(names) + rest).str());
}

StringRef stemOf(StringRef name) {
  StringRef stem = name.rtrim("0123456789");
  return stem.size() < name.size() && stem.consume_back("_") ? stem : name;
}

} // namespace acc::importer
