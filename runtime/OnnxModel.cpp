#include "OnnxModel.h"

#include "acc/Support/Text.h"
#include "data/Cursor.h"
#include "data/Varint.h"

#include <algorithm>

namespace acc::runtime {
namespace {

/// Numbers from onnx.proto.
namespace field {
constexpr uint64_t modelGraph = 7;
constexpr uint64_t graphInitializer = 5;
constexpr uint64_t tensorDataType = 2;
constexpr uint64_t tensorRawData = 9;
constexpr uint64_t tensorExternalData = 13;
constexpr uint64_t tensorDataLocation = 14;
constexpr uint64_t entryKey = 1;
constexpr uint64_t entryValue = 2;
} // namespace field
constexpr uint64_t externalLocation = 1;

/// A field's tag is its number, and then three bits that say how it is encoded.
constexpr uint64_t numberTag(uint64_t field) { return field << 3U; }
constexpr uint64_t bytesTag(uint64_t field) { return field << 3U | 2U; }

uint64_t readVarint(Cursor &cursor) {
  uint64_t value = 0;
  for (unsigned shift = 0;; shift += 7) {
    cursor.require(shift < 64);
    uint64_t byte = cursor.read<uint8_t>();
    value |= (byte & 0x7fU) << shift;
    if (byte < 0x80)
      return value;
  }
}

/// A field that holds `start`, and then `more` bytes that the caller appends.
std::string bytesField(uint64_t field, const std::string &start, int64_t more = 0) {
  return varint(bytesTag(field)) + varint(start.size() + more) + start;
}

/// A model of one initializer, of which the caller appends the last `more` bytes.
Bytes initializerRecord(const std::string &tensor, int64_t more) {
  return Bytes(
      bytesField(field::modelGraph, bytesField(field::graphInitializer, tensor, more), more));
}

/// The fields by which a tensor points into another file.
std::string externalData(const std::string &file, int64_t offset, int64_t bytes) {
  auto entry = [](const std::string &key, const std::string &value) {
    return bytesField(field::tensorExternalData,
                      bytesField(field::entryKey, key) + bytesField(field::entryValue, value));
  };
  return entry("location", file) + entry("offset", text(offset)) + entry("length", text(bytes)) +
         varint(numberTag(field::tensorDataLocation)) + varint(externalLocation);
}

/// The graph's type for a tensor, which the program may hold in another.
Element elementIn(std::string_view header, const std::string &name) {
  Cursor cursor(header, text("the executable's ONNX initializer '", name, "' is damaged"));
  for (uint64_t tag = 0; (tag = readVarint(cursor)) != numberTag(field::tensorDataType);) {
    uint64_t value = readVarint(cursor);
    if (tag == bytesTag(tag >> 3U))
      cursor.take(value);
  }
  auto found = std::ranges::find(allElements(), readVarint(cursor), &ElementTraits::onnxCode);
  cursor.require(found != allElements().end());
  return found->element;
}

int64_t sizeOf(const OnnxModel::Part &part) {
  if (const auto *held = std::get_if<OnnxModel::Held>(&part))
    return program::elementCount(held->state->shape) * traits(held->element).bytes;
  return std::ssize(std::get<Bytes>(part).view());
}

void append(OnnxModel::File &file, const OnnxModel::Part &part) {
  file.parts.emplace_back(file.bytes, part);
  file.bytes += sizeOf(part);
}

void appendWhole(OnnxModel::File &file, std::string_view header, const OnnxModel::Part &values) {
  int64_t bytes = sizeOf(values);
  append(file, initializerRecord(std::string(header) + bytesField(field::tensorRawData, "", bytes),
                                 bytes));
  append(file, values);
}

} // namespace

OnnxModel::OnnxModel(const program::Program &program,
                     const std::shared_ptr<const program::Bundle> &bundle) {
  namespace section = program::section;
  Bytes executable(std::shared_ptr<const MappedFile>(bundle, &bundle->mapping()));
  graph = executable.part(bundle->get(section::onnxModel));

  std::map<std::string, const program::State *> states;
  for (const program::State &state : program.state)
    for (const std::string &name : state.names())
      states[name] = &state;
  for (const auto &[name, header] : bundle->findAll(section::onnxTensorPrefix)) {
    if (auto found = states.find(name); found != states.end())
      initializers.push_back({header, Held{found->second, elementIn(header, name)}});
    else
      initializers.push_back(
          {header, executable.part(bundle->get(text(section::weightPrefix, name)))});
  }
}

std::vector<OnnxModel::File> OnnxModel::layOut(const std::string &name, int64_t mostBytes) const {
  File whole{name};
  append(whole, graph);
  for (const auto &[header, values] : initializers)
    appendWhole(whole, header, values);
  if (whole.bytes <= mostBytes)
    return {whole};

  // Shape inference reads small tensors from the graph, and runtimes map large ones by the page.
  constexpr int64_t leastExternalBytes = 1024;
  constexpr int64_t page = 4096;
  File model{name};
  File data{name + ".data"};
  append(model, graph);
  for (const auto &[header, values] : initializers) {
    int64_t bytes = sizeOf(values);
    if (bytes < leastExternalBytes) {
      appendWhole(model, header, values);
      continue;
    }
    data.bytes = (data.bytes + page - 1) / page * page;
    append(model,
           initializerRecord(std::string(header) + externalData(data.name, data.bytes, bytes), 0));
    append(data, values);
  }
  return {data, model};
}

} // namespace acc::runtime
