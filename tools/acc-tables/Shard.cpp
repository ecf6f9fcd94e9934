#include "Shard.h"

#include "data/Shards.h"

#include <arrow/io/api.h>
#include <arrow/ipc/reader.h>
#include <arrow/util/compression.h>
#include <numeric>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>
#include <parquet/file_reader.h>

namespace fs = std::filesystem;

namespace acc::tables {

namespace {

constexpr int64_t bufferBytes = 1 << 20;

class ParquetShard final : public Shard {
public:
  explicit ParquetShard(const fs::path &path) {
    // By default it would hold whole row groups.
    parquet::ReaderProperties ofFile;
    ofFile.enable_buffered_stream();
    ofFile.set_buffer_size(bufferBytes / 16);
    ofFile.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties ofBatches;
    ofBatches.set_pre_buffer(false);
    ofBatches.set_batch_size(256);
    parquet::arrow::FileReaderBuilder builder;
    require(builder.OpenFile(path, /*memory_map=*/false, ofFile));
    file = valueOf(builder.properties(ofBatches)->Build());
    for (const parquet::arrow::SchemaField &field : file->manifest().schema_fields)
      names.push_back(field.field->name());
  }

  Batches read(const std::vector<std::string> &columns) override {
    const parquet::SchemaDescriptor &schema = *file->parquet_reader()->metadata()->schema();
    std::vector<int> leaves;
    for (int leaf = 0; leaf < schema.num_columns(); ++leaf)
      if (std::ranges::count(columns, schema.GetColumnRoot(leaf)->name()) > 0)
        leaves.push_back(leaf);
    std::vector<int> groups(file->num_row_groups());
    std::iota(groups.begin(), groups.end(), 0);
    return valueOf(file->GetRecordBatchReader(groups, leaves));
  }

private:
  std::unique_ptr<parquet::arrow::FileReader> file;
};

/// `datasets` writes Arrow's stream format, and most others its file format.
class ArrowShard final : public Shard {
public:
  explicit ArrowShard(const fs::path &path) {
    auto file = valueOf(arrow::io::ReadableFile::Open(path));
    if (valueOf(file->ReadAt(0, 6))->ToString() == "ARROW1") {
      auto reader = valueOf(arrow::ipc::RecordBatchFileReader::Open(file));
      auto next = [reader,
                   index = 0]() mutable -> arrow::Result<std::shared_ptr<arrow::RecordBatch>> {
        if (index == reader->num_record_batches())
          return nullptr;
        return reader->ReadRecordBatch(index++);
      };
      batches = valueOf(arrow::RecordBatchReader::MakeFromIterator(
          arrow::MakeFunctionIterator(next), reader->schema()));
    } else {
      batches = valueOf(
          arrow::ipc::RecordBatchStreamReader::Open(valueOf(arrow::io::ReadableFile::Open(path))));
    }
    names = batches->schema()->field_names();
  }

  Batches read(const std::vector<std::string> &) override { return batches; }

private:
  Batches batches;
};

} // namespace

std::unique_ptr<Shard> openShard(const fs::path &path) {
  switch (runtime::tableFormatOf(path).value()) {
  case runtime::TableFormat::Parquet:
    return std::make_unique<ParquetShard>(path);
  case runtime::TableFormat::Arrow:
    return std::make_unique<ArrowShard>(path);
  case runtime::TableFormat::Csv:
    return openCsv(path);
  case runtime::TableFormat::JsonLines:
    return openJsonLines(path);
  }
  return nullptr;
}

std::shared_ptr<arrow::io::InputStream> openText(const fs::path &path) {
  static const auto gzip = valueOf(arrow::util::Codec::Create(arrow::Compression::GZIP));
  std::shared_ptr<arrow::io::InputStream> raw = valueOf(arrow::io::ReadableFile::Open(path));
  if (runtime::extensionOf(path) == ".gz")
    raw = valueOf(arrow::io::CompressedInputStream::Make(gzip.get(), raw));
  auto stream = valueOf(
      arrow::io::BufferedInputStream::Create(bufferBytes, arrow::default_memory_pool(), raw));
  std::string_view start = valueOf(stream->Peek(bufferBytes));
  if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff"))
    throw InputError("it is in UTF-16; save it as UTF-8");
  size_t mark = start.starts_with("\xef\xbb\xbf") ? 3 : 0;
  size_t lastBlank = start.substr(0, start.find_first_not_of(" \t\r\n", mark)).find_last_of("\r\n");
  require(stream->Advance(static_cast<int64_t>(std::max(mark, lastBlank + 1))));
  return stream;
}

std::string firstLineOf(const fs::path &path) {
  std::shared_ptr<arrow::io::InputStream> stream = openText(path);
  std::string line;
  while (true) {
    std::string piece = valueOf(stream->Read(bufferBytes))->ToString();
    size_t end = piece.find_first_of("\r\n");
    line.append(piece, 0, end);
    if (piece.empty() || end != std::string::npos)
      return line;
  }
}

int32_t blockBytesFor(const fs::path &path) {
  return static_cast<int32_t>(
      std::clamp<int64_t>(16 * std::ssize(firstLineOf(path)), bufferBytes, INT32_MAX));
}

} // namespace acc::tables
