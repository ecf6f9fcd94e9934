// ONNX's tensors: their types, and their bytes wherever the file keeps them.
#pragma once

#include "acc/Import/Source.h"
#include "acc/Support/Files.h"

#include "onnx-ml.pb.h"

namespace acc::importer {

/// Every float is computed as f32, and every integer as i32 or i64. Null for a type with no match.
Type elementTypeFor(int32_t onnxType, MLIRContext &context);

/// Throws InputError if the type is unsupported or the shape absurd.
RankedTensorType typeOf(const onnx::TensorProto &tensor, MLIRContext &context);
/// Throws InputError unless the sizes are possible and their product fits in any memory.
void checkShape(ArrayRef<int64_t> shape, StringRef what);

class TensorReader {
public:
  /// External data must lie under `folder`.
  TensorReader(std::filesystem::path folder, MLIRContext &context)
      : folder(std::move(folder)), context(context) {}

  /// Throws InputError if the tensor's data is missing or of the wrong length.
  void check(const onnx::TensorProto &tensor) const;
  /// Passes the elements, as `typeOf` has them, to `sink` piece by piece.
  void read(const onnx::TensorProto &tensor, Source::Sink sink) const;
  DenseElementsAttr elements(const onnx::TensorProto &tensor) const;
  /// Moves external data into the tensor.
  void embed(onnx::TensorProto &tensor) const;

private:
  struct Bytes {
    std::string_view view;
    const MappedFile *file = nullptr;
    std::shared_ptr<std::string> owned;
  };

  Bytes bytesOf(const onnx::TensorProto &tensor) const;
  Bytes externalBytes(const onnx::TensorProto &tensor, size_t length) const;

  std::filesystem::path folder;
  MLIRContext &context;
  mutable std::map<std::string, std::unique_ptr<MappedFile>> files;
};

} // namespace acc::importer
