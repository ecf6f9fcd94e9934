// JSON lines. The first gives the columns and how deeply their lists nest.
#include "Shard.h"

#include <arrow/json/api.h>
#include <nlohmann/json.hpp>

namespace fs = std::filesystem;

namespace acc::tables {

namespace {

using Row = nlohmann::ordered_json;

/// A number is a float, since a later row's may have a fraction.
std::shared_ptr<arrow::DataType> typeOf(const Row &value) {
  if (value.is_array())
    return arrow::list(value.empty() ? arrow::float64() : typeOf(value.front()));
  if (value.is_object())
    return arrow::struct_(arrow::FieldVector());
  return value.is_boolean()  ? arrow::boolean()
         : value.is_string() ? arrow::utf8()
                             : arrow::float64();
}

class JsonLinesShard final : public Shard {
public:
  explicit JsonLinesShard(fs::path given) : path(std::move(given)) {
    std::string line = firstLineOf(path);
    if (trimmed(line).empty())
      return;
    first = Row::parse(line, nullptr, /*allow_exceptions=*/false);
    if (!first.is_object())
      throw InputError("its first line is no JSON object; write one for each row, on a line of its "
                       "own, as to_json(orient=\"records\", lines=True) does");
    for (const auto &entry : first.items())
      names.push_back(entry.key());
  }

  Batches read(const std::vector<std::string> &columns) override {
    arrow::FieldVector fields;
    for (const std::string &name : names)
      if (std::ranges::count(columns, name) > 0)
        fields.push_back(arrow::field(name, typeOf(first[name])));
    auto reading = arrow::json::ReadOptions::Defaults();
    reading.use_threads = false;
    reading.block_size = blockBytesFor(path);
    auto parsing = arrow::json::ParseOptions::Defaults();
    parsing.explicit_schema = arrow::schema(fields);
    parsing.unexpected_field_behavior = arrow::json::UnexpectedFieldBehavior::Ignore;
    return valueOf(arrow::json::StreamingReader::Make(openText(path), reading, parsing));
  }

private:
  fs::path path;
  Row first;
};

} // namespace

std::unique_ptr<Shard> openJsonLines(const fs::path &path) {
  return std::make_unique<JsonLinesShard>(path);
}

} // namespace acc::tables
