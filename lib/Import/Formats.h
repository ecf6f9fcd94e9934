// The formats behind Source.
#pragma once

#include "acc/Import/Source.h"

namespace acc {

/// `graphBytes` starts with its format's tag.
inline constexpr std::string_view onnxTag = "onnx\n";
inline constexpr std::string_view mlirTag = "mlir\n";

/// `path` names the file in messages, and its folder holds any external weights.
std::unique_ptr<Source> readOnnx(std::string_view bytes, const std::filesystem::path &path,
                                 MLIRContext &context, bool trains = true);
/// Reads a graph that an executable carries, which was audited when its file was read.
std::unique_ptr<Source> restoreOnnx(std::string_view bytes, MLIRContext &context);
std::unique_ptr<Source> readMlir(std::string_view text, const std::filesystem::path &path,
                                 MLIRContext &context);
/// TorchScript or torch.export. Its `graphBytes` are ONNX's, so restoring it needs no Python.
std::unique_ptr<Source> readTorch(const std::filesystem::path &path,
                                  ArrayRef<std::string> inputShapes, MLIRContext &context);

} // namespace acc
