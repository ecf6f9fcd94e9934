#include "state/OnnxModel.h"

#include "acc/Support/Text.h"
#include "onnx-ml.pb.h"

#include <algorithm>
#include <google/protobuf/wire_format_lite.h>

namespace acc::runtime {
namespace {

using onnx::TensorProto;

/// A field that holds `start`, and then `more` bytes that the caller appends.
std::string openField(int number, const std::string &start, int64_t more) {
  using Wire = google::protobuf::internal::WireFormatLite;
  std::array<uint8_t, 16> head{};
  uint8_t *end = google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(
      start.size() + more,
      Wire::WriteTagToArray(number, Wire::WIRETYPE_LENGTH_DELIMITED, head.data()));
  return std::string(head.data(), end) + start;
}

/// A model of one initializer, of which the caller appends the last `more` bytes.
Bytes initializerRecord(const std::string &tensor, int64_t more) {
  return Bytes(openField(onnx::ModelProto::kGraphFieldNumber,
                         openField(onnx::GraphProto::kInitializerFieldNumber, tensor, more), more));
}

/// The fields by which a tensor points into another file.
std::string externalData(const std::string &file, int64_t offset, int64_t bytes) {
  TensorProto tensor;
  for (const auto &[key, value] :
       {std::pair("location", file), {"offset", text(offset)}, {"length", text(bytes)}}) {
    onnx::StringStringEntryProto &entry = *tensor.add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  }
  tensor.set_data_location(TensorProto::EXTERNAL);
  return tensor.SerializeAsString();
}

/// The graph's type for a tensor, which the program may hold in another.
Element elementIn(std::string_view header, const std::string &name) {
  TensorProto tensor;
  tensor.ParseFromString(std::string(header));
  auto found = std::ranges::find(allElements(), static_cast<uint64_t>(tensor.data_type()),
                                 &ElementTraits::onnxCode);
  if (found == allElements().end())
    throw InputError(text("the executable's ONNX initializer '", name, "' is damaged"));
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
  append(file,
         initializerRecord(
             std::string(header) + openField(TensorProto::kRawDataFieldNumber, "", bytes), bytes));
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
