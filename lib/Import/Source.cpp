#include "Formats.h"

#include "acc/Support/Error.h"
#include "acc/Support/Files.h"
#include "acc/Support/Text.h"

namespace acc {

std::unique_ptr<Source> Source::open(const std::filesystem::path &path, MLIRContext &context) {
  MappedFile file(path);
  if (path.extension() == ".onnx")
    return readOnnx(file.bytes(), path, context);
  if (path.extension() == ".mlir")
    return readMlir(file.bytes(), path, context);
  throw InputError(text(path.string(),
                        ": expected a .onnx or .mlir file; from PyTorch, write one "
                        "with torch.onnx.export(model, inputs, path, optimize=False)"));
}

std::unique_ptr<Source> Source::restore(std::string_view bytes, MLIRContext &context) {
  if (bytes.starts_with(onnxTag))
    return readOnnx(bytes.substr(onnxTag.size()), "model.onnx", context);
  if (bytes.starts_with(mlirTag))
    return readMlir(bytes.substr(mlirTag.size()), "model.mlir", context);
  throw InputError(
      "the executable holds its model in a format that this acc-compile does not know");
}

} // namespace acc
