// PyTorch's own formats. PyTorch reads them, in python/acc/capture, and hands over ATen ops.

#include "Formats.h"

#include "acc/Support/Error.h"
#include "acc/Support/Files.h"
#include "acc/Support/Python.h"
#include "acc/Support/TemporaryFolder.h"
#include "acc/Support/Text.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Program.h"

namespace acc {

namespace {

namespace fs = std::filesystem;

std::string findPython() {
  std::string name = preferredPython();
  llvm::ErrorOr<std::string> found = llvm::sys::findProgramByName(name);
  if (!found || !llvm::sys::fs::can_execute(*found))
    throw InputError(text("reading PyTorch's files needs Python, and ", name,
                          " cannot be run; set ACC_PYTHON to an interpreter that has torch"));
  return *found;
}

std::string contentsOf(const fs::path &path) {
  return fs::exists(path) ? StringRef(MappedFile(path).bytes()).trim().str() : "";
}

void capture(const fs::path &model, ArrayRef<std::string> inputShapes, const fs::path &folder) {
  std::string python = findPython();
  std::vector<std::string> words = pythonCommand(python, "acc.capture");
  words.insert(words.end(), {model, folder});
  llvm::append_range(words, inputShapes);
  std::string log = folder / "log.txt";
  std::string trouble;
  int status = llvm::sys::ExecuteAndWait(python, llvm::to_vector_of<StringRef>(words), std::nullopt,
                                         {"", log, log}, 0, 0, &trouble);
  if (status == 0)
    return;
  std::string reason = contentsOf(folder / "error.txt");
  if (reason.empty())
    reason = text(python, " failed to read it: ", trouble, "\n", contentsOf(log));
  throw InputError(text(model.string(), ": ", reason));
}

/// The captured graph, which unlike an ONNX model is never written back.
class TorchSource final : public Source {
public:
  TorchSource(const fs::path &path, ArrayRef<std::string> inputShapes, MLIRContext &context)
      : context(context) {
    capture(path, inputShapes, folder.path());
    warnings = contentsOf(folder.path() / "warnings.txt");
    hidden = contentsOf(folder.path() / "blind-spots.txt");
    try {
      graph = ofCaptured(MappedFile(folder.path() / "graph.json").bytes(),
                         folder.path() / path.filename(), context);
    } catch (const InputError &error) {
      StringRef message = error.what();
      message.consume_front((folder.path() / "").string());
      throw InputError(message.str());
    }
  }

  std::string whyNoBatch() const override { return graph->whyNoBatch(); }
  std::optional<int64_t> fixedBatch() const override { return graph->fixedBatch(); }
  std::vector<std::string> symbolicDims() const override { return graph->symbolicDims(); }
  std::string blindSpots() const override { return hidden; }
  std::string graphBytes() const override { return graph->graphBytes(); }
  bool hasWeight(StateOp state) const override { return graph->hasWeight(state); }
  void readWeight(StateOp state, Sink sink) const override { graph->readWeight(state, sink); }

  OwningOpRef<ModuleOp> import(const Specialisation &wanted) const override {
    for (StringRef warning : llvm::split(warnings, '\n'))
      if (!warning.empty())
        emitWarning(UnknownLoc::get(&context)) << warning;
    return graph->import(wanted);
  }

private:
  MLIRContext &context;
  TemporaryFolder folder{"log.txt",         "error.txt",  "warnings.txt",
                         "blind-spots.txt", "graph.json", "weights.bin"};
  std::string warnings, hidden;
  std::unique_ptr<Source> graph;
};

} // namespace

std::unique_ptr<Source> readTorch(const fs::path &path, ArrayRef<std::string> inputShapes,
                                  MLIRContext &context) {
  return std::make_unique<TorchSource>(path, inputShapes, context);
}

} // namespace acc
