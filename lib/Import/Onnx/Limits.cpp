#include "Limits.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <algorithm>
#include <array>
#include <optional>

namespace acc::importer {

namespace {

enum class Message : uint8_t {
  Model,
  Function,
  Graph,
  Node,
  Attribute,
  Tensor,
  SparseTensor,
  Value,
  Type,
  TensorType,
  Shape,
  Training
};

/// A field of ONNX's schema whose message can hold any number of others.
struct Nesting {
  Message outer;
  uint64_t field;
  Message inner;
};

using enum Message;
constexpr auto schema = std::to_array<Nesting>({
    {Model, 7, Graph},         {Model, 20, Training},     {Model, 25, Function},
    {Training, 1, Graph},      {Training, 2, Graph},      {Function, 7, Node},
    {Function, 11, Attribute}, {Function, 12, Value},     {Graph, 1, Node},
    {Graph, 5, Tensor},        {Graph, 11, Value},        {Graph, 12, Value},
    {Graph, 13, Value},        {Graph, 15, SparseTensor}, {Node, 5, Attribute},
    {Attribute, 5, Tensor},    {Attribute, 6, Graph},     {Attribute, 10, Tensor},
    {Attribute, 11, Graph},    {Attribute, 14, Type},     {Attribute, 15, Type},
    {SparseTensor, 1, Tensor}, {SparseTensor, 2, Tensor}, {Value, 2, Type},
    {Type, 1, TensorType},     {TensorType, 2, Shape},
});

std::optional<uint64_t> takeVarint(std::string_view &bytes) {
  uint64_t value = 0;
  for (unsigned shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    auto byte = static_cast<uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80)
      return value;
  }
  return std::nullopt;
}

/// Walks protobuf's wire format.
class Counter {
public:
  explicit Counter(std::string_view file) : file(file) {}

  void count(std::string_view bytes, Message message, int depth) {
    if (message == Graph && ++depth > limit::nesting)
      throw InputError(text(file, " nests graphs more than ", limit::nesting, " deep"));
    if (message == Node && ++nodes > limit::nodes)
      throw InputError(text(file, " has more than ", limit::nodes, " nodes"));
    while (!bytes.empty()) {
      uint64_t tag = require(takeVarint(bytes));
      uint64_t wire = tag % 8;
      uint64_t length = require(lengthOf(wire, bytes));
      if (length > bytes.size())
        require(std::nullopt);
      if (wire == delimited)
        countField(bytes.substr(0, length), message, tag / 8, depth);
      bytes.remove_prefix(length);
    }
  }

private:
  static constexpr uint64_t varint = 0, fixed64 = 1, delimited = 2, fixed32 = 5;

  /// What is left of a field once this has taken any varint from it.
  static std::optional<uint64_t> lengthOf(uint64_t wire, std::string_view &bytes) {
    switch (wire) {
    case varint:
      return takeVarint(bytes) ? std::optional<uint64_t>(0) : std::nullopt;
    case fixed64:
      return 8;
    case delimited:
      return takeVarint(bytes);
    case fixed32:
      return 4;
    default:
      return std::nullopt;
    }
  }

  void countField(std::string_view bytes, Message outer, uint64_t field, int depth) {
    if (++fields > limit::fields)
      throw InputError(text(file, " has more than ", limit::fields, " fields"));
    const auto *nesting = std::ranges::find_if(
        schema, [&](const Nesting &one) { return one.outer == outer && one.field == field; });
    if (nesting != schema.end())
      count(bytes, nesting->inner, depth);
  }

  uint64_t require(std::optional<uint64_t> value) const {
    if (!value)
      throw InputError(text(file, " is not an ONNX model, or is truncated"));
    return *value;
  }

  std::string_view file;
  size_t nodes = 0, fields = 0;
};

} // namespace

void checkEncodedSize(std::string_view bytes, std::string_view file) {
  if (bytes.size() > INT32_MAX)
    throw InputError(
        text(file, " is over ONNX's limit of 2 GiB; save its weights as external data"));
  Counter(file).count(bytes, Model, 0);
}

} // namespace acc::importer
