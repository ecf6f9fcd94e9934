// ONNX's tensors: their types, and their bytes wherever the file keeps them.
#pragma once

#include "acc/Import/Source.h"
#include "acc/Support/Files.h"

#include "onnx-ml.pb.h"

namespace acc::importer {

/// What the type is computed in: f32, f64, i1, i32 or i64. Null for a type with no match.
Type elementTypeFor(int32_t onnxType, MLIRContext &context);

/// Throws InputError if the type is unsupported or the shape absurd.
RankedTensorType typeOf(const onnx::TensorProto &tensor, MLIRContext &context);
/// Throws InputError unless the sizes are possible and their product fits in any memory.
void checkShape(ArrayRef<int64_t> shape, StringRef what);

/// The bytes of an element in the file; 0 for an unsupported type.
size_t storedSize(int32_t onnxType);
bool holdsFloats(const onnx::TensorProto &tensor);

/// Transposes a matrix without touching its data, which a TensorReader reorders as it reads.
void transposeLazily(onnx::TensorProto &matrix);

class TensorReader {
public:
  /// External data must lie under the folder of the file `model`.
  TensorReader(std::filesystem::path model, MLIRContext &context)
      : model(std::move(model)), context(context) {}

  /// Throws InputError if the tensor's data is missing or of the wrong length.
  void check(const onnx::TensorProto &tensor) const;
  bool has(const onnx::TensorProto &tensor) const;
  /// Passes the elements to `sink` piece by piece, as `typeOf` has them or as the file does.
  void read(const onnx::TensorProto &tensor, Source::Sink sink, bool asStored = false) const;
  DenseElementsAttr elements(const onnx::TensorProto &tensor) const;
  /// A run of the elements, in the type that the file stores; or, for floats, as float.
  std::string stored(const onnx::TensorProto &tensor, size_t first, size_t count) const;
  SmallVector<float> floats(const onnx::TensorProto &tensor, size_t first, size_t count) const;
  /// The file that holds its data, if that is external.
  std::optional<std::filesystem::path> fileOf(const onnx::TensorProto &tensor) const;
  /// Moves the data into the tensor, where any reader of ONNX finds it.
  void embed(onnx::TensorProto &tensor) const;

private:
  struct Bytes {
    std::string_view view;
    const MappedFile *file = nullptr;
    std::shared_ptr<std::string> owned;
  };

  Bytes bytesOf(const onnx::TensorProto &tensor) const;
  Bytes externalBytes(const onnx::TensorProto &tensor, size_t length) const;
  /// Where `location` really is, once links are followed. Nothing if that is out of bounds.
  std::optional<std::filesystem::path> resolve(const std::filesystem::path &location) const;

  std::filesystem::path model;
  MLIRContext &context;
  mutable std::map<std::string, std::unique_ptr<MappedFile>> files;
};

} // namespace acc::importer
