// One file of a table, read a batch of rows at a time.
#pragma once

#include "Cell.h"
#include "acc/Support/Text.h"

#include <arrow/io/interfaces.h>
#include <arrow/record_batch.h>
#include <filesystem>

namespace acc::tables {

/// Throws InputError, which does not name the file yet.
inline void require(const arrow::Status &status) {
  if (!status.ok())
    throw InputError(status.message());
}

template <typename Value>
Value valueOf(arrow::Result<Value> result) {
  require(result.status());
  return std::move(result).ValueUnsafe();
}

class Shard {
public:
  using Batches = std::shared_ptr<arrow::RecordBatchReader>;

  virtual ~Shard() = default;

  /// The batches have at least those columns.
  virtual Batches read(const std::vector<std::string> &columns) = 0;
  virtual void readCell(const arrow::Array &column, int64_t row, Cell &cell) const {
    tables::readCell(column, row, cell);
  }
  /// Spreadsheets leave rows of empty cells at the end.
  virtual bool isBlank(const arrow::RecordBatch &batch, int64_t row) const { return false; }

  /// None in an empty file.
  std::vector<std::string> names;
};

std::unique_ptr<Shard> openShard(const std::filesystem::path &path);
std::unique_ptr<Shard> openCsv(const std::filesystem::path &path);
std::unique_ptr<Shard> openJsonLines(const std::filesystem::path &path);

/// From its first line that is not blank: unpacked, and without a byte-order mark.
std::shared_ptr<arrow::io::InputStream> openText(const std::filesystem::path &path);
std::string firstLineOf(const std::filesystem::path &path);
/// Arrow parses text in blocks, each of which must hold a whole row.
int32_t blockBytesFor(const std::filesystem::path &path);

} // namespace acc::tables
