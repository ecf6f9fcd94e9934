#include "Limits.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <algorithm>
#include <array>
#include <google/protobuf/wire_format_lite.h>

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
  int field;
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

using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;

/// Counts without building the messages.
class Counter {
public:
  explicit Counter(std::string_view file) : file(file) {}

  void count(std::string_view bytes, Message message, int depth) {
    if (message == Graph && ++depth > limit::nesting)
      throw InputError(text(file, " nests graphs more than ", limit::nesting, " deep"));
    if (message == Node && ++nodes > limit::nodes)
      throw InputError(text(file, " has more than ", limit::nodes, " nodes"));
    CodedInputStream input(reinterpret_cast<const uint8_t *>(bytes.data()),
                           static_cast<int>(bytes.size()));
    while (input.CurrentPosition() < std::ssize(bytes)) {
      uint32_t tag = input.ReadTag();
      WireFormatLite::WireType wire = WireFormatLite::GetTagWireType(tag);
      if (wire != WireFormatLite::WIRETYPE_LENGTH_DELIMITED) {
        require(wire != WireFormatLite::WIRETYPE_START_GROUP &&
                WireFormatLite::SkipField(&input, tag));
        continue;
      }
      int length = 0;
      require(input.ReadVarintSizeAsInt(&length) && input.Skip(length));
      countField(bytes.substr(input.CurrentPosition() - length, length), message,
                 WireFormatLite::GetTagFieldNumber(tag), depth);
    }
  }

private:
  void countField(std::string_view bytes, Message outer, int field, int depth) {
    if (++fields > limit::fields)
      throw InputError(text(file, " has more than ", limit::fields, " fields"));
    const auto *nesting = std::ranges::find_if(
        schema, [&](const Nesting &one) { return one.outer == outer && one.field == field; });
    if (nesting != schema.end())
      count(bytes, nesting->inner, depth);
  }

  void require(bool isWellFormed) const {
    if (!isWellFormed)
      throw InputError(text(file, " is not an ONNX model, or is truncated"));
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
