// Undoes what an exporter did to a model for the sake of inference, or says what was lost.
#pragma once

#include "../Graph.h"

namespace acc::importer {

/// On an initializer's value_info. PyTorch's exporter writes these, and the audit completes them.
namespace key {
inline constexpr StringLiteral kind = "pkg.torch.export.graph_signature.InputSpec.kind";
inline constexpr StringLiteral persistent = "pkg.torch.export.graph_signature.InputSpec.persistent";
} // namespace key

namespace kind {
inline constexpr StringLiteral parameter = "PARAMETER";
inline constexpr StringLiteral buffer = "BUFFER";
inline constexpr StringLiteral constant = "CONSTANT_TENSOR";
} // namespace kind

struct Findings {
  /// Repairs that the user may like to know of.
  std::vector<std::string> remarks;
  /// Ways in which training, or the saved model, will differ from the original's.
  std::vector<std::string> warnings;
  /// As `Source::blindSpots`.
  std::string blindSpots;
};

/// Rewrites `model` to one that computes the same, and whose initializers are the original model's
/// tensors as far as the file tells. Throws InputError.
Findings audit(onnx::ModelProto &model, const TensorReader &tensors, bool trains);

} // namespace acc::importer
