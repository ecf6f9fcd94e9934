// CSV. Arrow splits it into cells, but would guess their types from the first rows alone.
#include "Shard.h"

#include <arrow/array.h>
#include <arrow/csv/api.h>

namespace fs = std::filesystem;

namespace acc::tables {

namespace {

char separatorOf(std::string_view header) {
  std::string found;
  bool isQuoted = false;
  for (char letter : header) {
    isQuoted = isQuoted != (letter == '"');
    if (!isQuoted && std::string_view(",;\t|").find(letter) != std::string_view::npos)
      found += letter;
  }
  char commonest = ',';
  for (char letter : found)
    commonest = std::ranges::count(found, letter) > std::ranges::count(found, commonest)
                    ? letter
                    : commonest;
  for (char letter : found)
    if (letter != commonest &&
        std::ranges::count(found, letter) == std::ranges::count(found, commonest))
      throw InputError(text("its first line could be separated by '", letter, "' or by '",
                            commonest, "'; put the names of the columns in quotes"));
  return commonest;
}

/// pandas numbers the columns that have no names.
bool looksLikeData(const std::vector<std::string> &names) {
  bool counts = true;
  Cell cell;
  for (size_t index = 0; index < names.size(); ++index) {
    try {
      parseCell(names[index], /*hasDecimalComma=*/true, cell);
    } catch (const BadCell &) {
      return false;
    }
    counts = counts && names[index] == text(index);
  }
  return !counts;
}

class CsvShard final : public Shard {
public:
  explicit CsvShard(const fs::path &path) {
    std::string header = firstLineOf(path);
    if (trimmed(header).empty())
      return;
    auto reading = arrow::csv::ReadOptions::Defaults();
    reading.use_threads = false;
    reading.block_size = blockBytesFor(path);
    bool statesSeparator = header.starts_with("sep=") && header.size() == 5; // As for Excel.
    reading.skip_rows = statesSeparator ? 1 : 0;

    auto parsing = arrow::csv::ParseOptions::Defaults();
    separator = parsing.delimiter = statesSeparator ? header.back() : separatorOf(header);
    parsing.newlines_in_values = true;
    parsing.invalid_row_handler = [](const arrow::csv::InvalidRow &row) {
      return trimmed(row.text).empty() ? arrow::csv::InvalidRowResult::Skip
                                       : arrow::csv::InvalidRowResult::Error;
    };
    auto converting = arrow::csv::ConvertOptions::Defaults();
    converting.default_column_type = arrow::binary();
    batches = valueOf(arrow::csv::StreamingReader::Make(
        arrow::io::default_io_context(), openText(path), reading, parsing, converting));
    for (const std::string &name : batches->schema()->field_names())
      names.emplace_back(trimmed(name));
    if (looksLikeData(names))
      throw InputError("its first line holds numbers, but must name the columns");
  }

  Batches read(const std::vector<std::string> &) override { return batches; }

  void readCell(const arrow::Array &column, int64_t row, Cell &cell) const override {
    parseCell(textAt(column, row), separator == ';', cell);
  }

  bool isBlank(const arrow::RecordBatch &batch, int64_t row) const override {
    for (int column = 0; column < batch.num_columns(); ++column)
      if (!trimmed(textAt(*batch.column(column), row)).empty())
        return false;
    return true;
  }

private:
  static std::string_view textAt(const arrow::Array &column, int64_t row) {
    return static_cast<const arrow::BinaryArray &>(column).GetView(row);
  }

  char separator = ',';
  Batches batches;
};

} // namespace

std::unique_ptr<Shard> openCsv(const fs::path &path) { return std::make_unique<CsvShard>(path); }

} // namespace acc::tables
