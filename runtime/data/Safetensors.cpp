// The format is a JSON header after its length, and then the tensors' bytes.
#include "data/Safetensors.h"

#include "acc/Support/Text.h"
#include "data/Array.h"
#include "data/Cursor.h"

#include <nlohmann/json.hpp>

namespace acc::runtime {

using nlohmann::json;

constexpr const char *metadataKey = "__metadata__";

static std::vector<int64_t> readSizes(const json &entry, const char *key, const Cursor &cursor) {
  auto list = entry.find(key);
  cursor.require(list != entry.end() && list->is_array());
  std::vector<int64_t> sizes;
  for (const json &size : *list) {
    cursor.require(size.is_number_unsigned() && size.get<uint64_t>() <= INT64_MAX);
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

static Array readTensor(const json &entry, const Bytes &tensors, const std::string &label) {
  Cursor cursor(tensors.view(), text(label, " is truncated or damaged"));
  std::vector<int64_t> range = readSizes(entry, "data_offsets", cursor);
  cursor.require(range.size() == 2 && range[0] <= range[1]);
  cursor.seek(range[0]);
  Bytes bytes = tensors.part(cursor.take(range[1] - range[0]));

  auto type = entry.find("dtype");
  cursor.require(type != entry.end() && type->is_string());
  auto code = type->get<std::string>();
  for (const ElementTraits &candidate : allElements())
    if (candidate.safetensorsCode == code)
      return {label, candidate.element, readSizes(entry, "shape", cursor), bytes};
  throw InputError(text(label, " has the type ", code.substr(0, 16),
                        "; expected floats of 16 bits or more, integers or booleans"));
}

/// Looks before parsing, since a parsed bracket takes far more memory than its one byte.
static bool nestsTooDeep(std::string_view header) {
  constexpr int mostDepth = 16; // The format needs 3.
  int depth = 0;
  bool quoted = false;
  for (size_t i = 0; i < header.size() && depth <= mostDepth; ++i) {
    char letter = header[i];
    if (letter == '"')
      quoted = !quoted;
    else if (quoted)
      i += letter == '\\' ? 1 : 0;
    else
      depth += letter == '[' || letter == '{' ? 1 : letter == ']' || letter == '}' ? -1 : 0;
  }
  return depth > mostDepth;
}

static json readHeader(Cursor &cursor) {
  constexpr uint64_t longestHeader = 100'000'000; // The format's own limit.
  auto length = cursor.read<uint64_t>();
  std::string_view contents = cursor.take(length);
  cursor.require(length <= longestHeader && !nestsTooDeep(contents));
  json header = json::parse(contents, nullptr, /*allow_exceptions=*/false);
  cursor.require(header.is_object());
  return header;
}

Metadata readMetadata(const std::filesystem::path &path) {
  try {
    MappedFile file(path);
    Cursor cursor(file.bytes(), "");
    return readHeader(cursor).at(metadataKey);
  } catch (const InputError &) {
    return {};
  } catch (const json::exception &) {
    return {};
  }
}

ArrayFile readSafetensors(const std::filesystem::path &path, const Bytes &file) {
  Cursor cursor(file.view(), text(path.string(), " is truncated, or not a .safetensors file"));
  auto header = std::make_shared<const json>(readHeader(cursor));
  ArrayFile arrays;
  Bytes tensors = file.part(cursor.rest());
  for (auto entry = header->begin(); entry != header->end(); ++entry)
    if (entry.key() != metadataKey)
      arrays[entry.key()] = [header, entry, tensors, label = arrayLabel(entry.key(), path)] {
        return readTensor(*entry, tensors, label);
      };
  return arrays;
}

std::vector<program::State> modelTensors(std::span<const program::State> state) {
  std::vector<program::State> tensors;
  for (int64_t size : {8, 4, 2, 1})
    for (const program::State &tensor : state)
      if (tensor.saved && program::byteSize(tensor.type) == size)
        for (const std::string &name : tensor.names())
          tensors.emplace_back(tensor).name = name;
  return tensors;
}

std::string safetensorsHeader(std::span<const program::State> tensors, const Metadata &metadata,
                              size_t alignment) {
  // Transformers looks for this format.
  json header = {{metadataKey, {{"format", "pt"}}}};
  for (const auto &[key, value] : metadata)
    header[metadataKey][key] = value;
  int64_t end = 0;
  for (const program::State &tensor : tensors) {
    int64_t start = end;
    end += program::elementCount(tensor.shape) * program::byteSize(tensor.type);
    header[tensor.name] = {{"dtype", traits(elementOf(tensor.type)).safetensorsCode},
                           {"shape", tensor.shape},
                           {"data_offsets", {start, end}}};
  }
  std::string contents = header.dump(-1, ' ', false, json::error_handler_t::replace);
  size_t blocks = (sizeof(uint64_t) + contents.size() + alignment - 1) / alignment;
  contents.resize(blocks * alignment - sizeof(uint64_t), ' ');
  uint64_t length = contents.size();
  return std::string(reinterpret_cast<const char *>(&length), sizeof length) + contents;
}

} // namespace acc::runtime
