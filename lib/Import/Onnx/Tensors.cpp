#include "Tensors.h"

#include "Protos.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <bit>
#include <cstring>

namespace acc::importer {

namespace {

using Tensor = onnx::TensorProto;

/// The scores of attention over millions of tokens are never stored, but they have a shape.
constexpr int64_t mostElements = int64_t{1} << 52;
constexpr size_t mostDimensions = 16;
constexpr size_t pieceBytes = 4 << 20;
constexpr StringLiteral transposedKey = "acc.stored_transposed";

bool isStoredTransposed(const Tensor &tensor) {
  return tensor.dims_size() == 2 && !metadata(tensor, transposedKey).empty();
}

/// A run of the tensor's elements in row-major order, out of its stored bytes.
std::string runOf(const Tensor &tensor, std::string_view bytes, size_t first, size_t count) {
  size_t size = storedSize(tensor.data_type());
  if (count == 0 || !isStoredTransposed(tensor))
    return std::string(bytes.substr(first * size, count * size));
  std::string run(count * size, '\0');
  size_t rows = tensor.dims(0), columns = tensor.dims(1);
  // Column by column, so that the file is read in order.
  for (size_t start = 0; start < std::min(columns, count); ++start) {
    size_t source = ((first + start) % columns * rows) + ((first + start) / columns);
    for (size_t index = start; index < count; index += columns)
      std::memcpy(&run[index * size], &bytes[source++ * size], size);
  }
  return run;
}

template <typename From, typename To, typename Convert>
std::string convertEach(std::string_view bytes, Convert convert) {
  std::string result(bytes.size() / sizeof(From) * sizeof(To), '\0');
  for (size_t i = 0; i < bytes.size() / sizeof(From); ++i) {
    From from;
    std::memcpy(&from, bytes.data() + i * sizeof(From), sizeof from);
    auto to = static_cast<To>(convert(from));
    std::memcpy(result.data() + i * sizeof(To), &to, sizeof to);
  }
  return result;
}

/// Nothing, if the type is used as it is stored.
std::optional<std::string> widen(int32_t type, std::string_view bytes) {
  switch (type) {
  case Tensor::BOOL:
    return convertEach<uint8_t, uint8_t>(bytes, [](uint8_t value) { return value != 0; });
  case Tensor::INT8:
    return convertEach<int8_t, int32_t>(bytes, [](int8_t value) { return int32_t{value}; });
  case Tensor::UINT8:
    return convertEach<uint8_t, int32_t>(bytes, std::identity());
  case Tensor::INT16:
    return convertEach<int16_t, int32_t>(bytes, std::identity());
  case Tensor::UINT16:
    return convertEach<uint16_t, int32_t>(bytes, std::identity());
  case Tensor::UINT32:
    return convertEach<uint32_t, int64_t>(bytes, std::identity());
  case Tensor::BFLOAT16:
    return convertEach<uint16_t, float>(
        bytes, [](uint32_t bits) { return std::bit_cast<float>(bits << 16U); });
  case Tensor::FLOAT16:
    return convertEach<uint16_t, float>(bytes, [](uint16_t bits) {
      return APFloat(APFloat::IEEEhalf(), APInt(16, bits)).convertToFloat();
    });
  default:
    return std::nullopt;
  }
}

/// The bytes that `raw_data` would hold, from whichever typed field the tensor uses.
std::string packTypedFields(const Tensor &tensor) {
  std::string bytes;
  auto pack = [&](const auto &values) {
    for (auto value : values)
      bytes.append(reinterpret_cast<const char *>(&value),
                   std::min(sizeof value, storedSize(tensor.data_type())));
  };
  pack(tensor.float_data());
  pack(tensor.double_data());
  pack(tensor.int32_data());
  pack(tensor.int64_data());
  pack(tensor.uint64_data());
  return bytes;
}

} // namespace

size_t storedSize(int32_t onnxType) {
  switch (onnxType) {
  case Tensor::BOOL:
  case Tensor::INT8:
  case Tensor::UINT8:
    return 1;
  case Tensor::INT16:
  case Tensor::UINT16:
  case Tensor::FLOAT16:
  case Tensor::BFLOAT16:
    return 2;
  case Tensor::INT32:
  case Tensor::UINT32:
  case Tensor::FLOAT:
    return 4;
  case Tensor::INT64:
  case Tensor::UINT64:
  case Tensor::DOUBLE:
    return 8;
  default:
    return 0;
  }
}

static bool isFloatType(int32_t onnxType) {
  return llvm::is_contained({Tensor::FLOAT, Tensor::DOUBLE, Tensor::FLOAT16, Tensor::BFLOAT16},
                            onnxType);
}

bool holdsFloats(const Tensor &tensor) { return isFloatType(tensor.data_type()); }

void transposeLazily(Tensor &matrix) {
  bool wasTransposed = isStoredTransposed(matrix);
  matrix.mutable_dims()->SwapElements(0, 1);
  matrix.clear_metadata_props();
  if (!wasTransposed)
    addMetadata(matrix, transposedKey, "True");
}

Type elementTypeFor(int32_t onnxType, MLIRContext &context) {
  if (storedSize(onnxType) == 0)
    return {};
  if (onnxType == Tensor::DOUBLE)
    return Float64Type::get(&context);
  if (isFloatType(onnxType))
    return Float32Type::get(&context);
  bool isWide = storedSize(onnxType) == 8 || onnxType == Tensor::UINT32;
  return IntegerType::get(&context, onnxType == Tensor::BOOL ? 1 : isWide ? 64 : 32);
}

void checkShape(ArrayRef<int64_t> shape, StringRef what) {
  double count = 1;
  for (int64_t size : shape)
    count *= size < 0 ? HUGE_VAL : static_cast<double>(std::max<int64_t>(size, 1));
  if (count > mostElements || shape.size() > mostDimensions)
    throw InputError(text(what.str(), " has the impossible shape ", formatShape(shape)));
}

RankedTensorType typeOf(const Tensor &tensor, MLIRContext &context) {
  Type element = elementTypeFor(tensor.data_type(), context);
  if (!element)
    throw InputError(
        text("tensor '", tensor.name(), "' has the unsupported ONNX type ", tensor.data_type()));
  Shape shape(tensor.dims().begin(), tensor.dims().end());
  checkShape(shape, "tensor '" + tensor.name() + "'");
  return RankedTensorType::get(shape, element);
}

TensorReader::Bytes TensorReader::bytesOf(const Tensor &tensor) const {
  size_t length = typeOf(tensor, context).getNumElements() * storedSize(tensor.data_type());
  if (tensor.data_location() == Tensor::EXTERNAL)
    return externalBytes(tensor, length);
  Bytes bytes{tensor.raw_data()};
  if (!tensor.has_raw_data()) {
    bytes.owned = std::make_shared<std::string>(packTypedFields(tensor));
    bytes.view = *bytes.owned;
  }
  if (bytes.view.size() != length)
    throw InputError(text("tensor '", tensor.name(), "' holds ", bytes.view.size(),
                          " bytes, but its shape needs ", length));
  return bytes;
}

TensorReader::Bytes TensorReader::externalBytes(const Tensor &tensor, size_t length) const {
  std::map<std::string, std::string> where{{"offset", "0"}, {"length", std::to_string(length)}};
  for (const onnx::StringStringEntryProto &entry : tensor.external_data())
    where[entry.key()] = entry.value();
  std::string about = "tensor '" + tensor.name() + "'";
  std::optional<std::filesystem::path> path = resolve(where["location"]);
  if (!path)
    throw InputError(text(about, " lies in '", where["location"], "', outside the model's folder"));
  size_t offset = 0;
  size_t stated = 0;
  if (StringRef(where["offset"]).getAsInteger(10, offset) ||
      StringRef(where["length"]).getAsInteger(10, stated) || stated != length)
    throw InputError(text(about, " needs ", length, " bytes, but is given offset '",
                          where["offset"], "' and length '", where["length"], "'"));

  std::unique_ptr<MappedFile> &file = files[*path];
  try {
    if (!file)
      file = std::make_unique<MappedFile>(*path);
  } catch (const InputError &error) {
    throw InputError(text(error.what(), "; it should hold ", about));
  }
  size_t size = file->bytes().size();
  if (offset > size || length > size - offset)
    throw InputError(text(path->string(), " is truncated: it has ", size, " bytes, but ", about,
                          " needs ", length, " at offset ", offset));
  return {file->bytes().substr(offset, length), file.get()};
}

std::optional<std::filesystem::path>
TensorReader::resolve(const std::filesystem::path &location) const {
  namespace fs = std::filesystem;
  auto staysInside = [](const fs::path &path) {
    return !path.empty() && path.is_relative() && *path.begin() != "..";
  };
  if (!staysInside(location.lexically_normal()) || StringRef(location.native()).contains('\0'))
    return std::nullopt;
  std::error_code failure;
  fs::path folder = fs::canonical(fs::absolute(model).parent_path(), failure);
  fs::path real = fs::weakly_canonical(folder / location.lexically_normal(), failure);
  if (failure)
    return std::nullopt;
  // In Hugging Face's cache the model and its data are both links into one folder of blobs.
  if (staysInside(real.lexically_relative(folder)) ||
      real.parent_path() == fs::canonical(model, failure).parent_path())
    return real;
  return std::nullopt;
}

std::optional<std::filesystem::path> TensorReader::fileOf(const Tensor &tensor) const {
  for (const onnx::StringStringEntryProto &entry : tensor.external_data())
    if (entry.key() == "location")
      return resolve(entry.value());
  return std::nullopt;
}

void TensorReader::check(const Tensor &tensor) const { bytesOf(tensor); }

bool TensorReader::has(const Tensor &tensor) const {
  try {
    check(tensor);
    return true;
  } catch (const InputError &) {
    return false;
  }
}

std::string TensorReader::stored(const Tensor &tensor, size_t first, size_t count) const {
  Bytes bytes = bytesOf(tensor);
  std::string run = runOf(tensor, bytes.view, first, count);
  if (bytes.file)
    bytes.file->release(bytes.view);
  return run;
}

SmallVector<float> TensorReader::floats(const Tensor &tensor, size_t first, size_t count) const {
  std::string run = stored(tensor, first, count);
  run = tensor.data_type() == Tensor::DOUBLE ? convertEach<double, float>(run, std::identity())
                                             : widen(tensor.data_type(), run).value_or(run);
  SmallVector<float> values(run.size() / sizeof(float));
  std::memcpy(values.data(), run.data(), values.size_in_bytes());
  return values;
}

void TensorReader::read(const Tensor &tensor, Source::Sink sink, bool asStored) const {
  Bytes bytes = bytesOf(tensor);
  for (size_t start = 0; start < bytes.view.size(); start += pieceBytes) {
    std::string_view piece = bytes.view.substr(start, pieceBytes);
    std::string reordered;
    if (isStoredTransposed(tensor)) {
      size_t size = storedSize(tensor.data_type());
      piece = reordered = runOf(tensor, bytes.view, start / size, piece.size() / size);
    }
    std::optional<std::string> widened = asStored ? std::nullopt : widen(tensor.data_type(), piece);
    sink(widened ? *widened : piece);
    if (bytes.file)
      bytes.file->release(reordered.empty() ? piece : bytes.view);
  }
}

DenseElementsAttr TensorReader::elements(const Tensor &tensor) const {
  std::vector<char> bytes;
  read(tensor, [&](std::string_view piece) { llvm::append_range(bytes, piece); });
  RankedTensorType type = typeOf(tensor, context);
  if (type.getElementType().isInteger(1))
    return DenseElementsAttr::get(type, llvm::to_vector_of<bool>(bytes));
  return DenseElementsAttr::getFromRawBuffer(type, bytes);
}

void TensorReader::embed(Tensor &tensor) const {
  if (tensor.data_location() != Tensor::EXTERNAL && !isStoredTransposed(tensor))
    return;
  tensor.set_raw_data(stored(tensor, 0, typeOf(tensor, context).getNumElements()));
  tensor.clear_metadata_props();
  tensor.clear_external_data();
  tensor.clear_data_location();
}

} // namespace acc::importer
