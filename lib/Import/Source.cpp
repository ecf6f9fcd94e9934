#include "Formats.h"

#include "acc/Support/Error.h"
#include "acc/Support/Files.h"
#include "acc/Support/Text.h"

namespace acc {

std::unique_ptr<Source> Source::open(const std::filesystem::path &path, MLIRContext &context,
                                     const Reading &reading) {
  MappedFile file(path);
  if (llvm::is_contained({".pt", ".pt2", ".pth", ".ts"}, path.extension()))
    return readTorch(path, reading.inputShapes, context);
  if (!reading.inputShapes.empty())
    throw InputError("--input-shape is for TorchScript; for this file, use --batch-size and --dim");
  if (path.extension() == ".onnx")
    return readOnnx(file.bytes(), path, context, reading.trains);
  if (path.extension() == ".mlir")
    return readMlir(file.bytes(), path, context);
  throw InputError(text(path.string(),
                        ": expected a .onnx, .pt, .pt2 or .mlir file; from PyTorch, write one with "
                        "torch.export.save(torch.export.export(model, inputs), 'model.pt2')"));
}

std::unique_ptr<Source> Source::restore(std::string_view bytes, MLIRContext &context) {
  if (bytes.starts_with(onnxTag))
    return restoreOnnx(bytes.substr(onnxTag.size()), context);
  if (bytes.starts_with(mlirTag))
    return readMlir(bytes.substr(mlirTag.size()), "model.mlir", context);
  throw InputError(
      "the executable holds its model in a format that this acc-compile does not know");
}

} // namespace acc
