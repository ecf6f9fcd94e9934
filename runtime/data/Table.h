// Parquet, Arrow, JSON lines and CSV. A shuffled run takes its rows from anywhere, which those
// files cannot give quickly. So acc-tables flattens the columns into the cache once, and the ranks
// map them.
#pragma once

#include "acc/Support/Json.h"
#include "data/Dataset.h"

namespace acc::runtime {

inline constexpr const char *howToTokenise =
    "\n  data = datasets.load_dataset(...).map(lambda rows: tokenizer(rows[\"text\"]), "
    "batched=True)"
    "\n  data.save_to_disk(\"tokens\")    # and then --data tokens";

struct TableRequest {
  std::vector<std::string> shards, inputs, integerInputs;
  /// The model's only input besides its labels. Without a column of its name, it takes the others.
  std::string soleInput;
  Columns chosen;
  NLOHMANN_DEFINE_TYPE_INTRUSIVE(TableRequest, shards, inputs, integerInputs, soleInput, chosen)
};

/// A row is one entry, or a list of them.
struct FlatColumn {
  /// In the table.
  std::vector<std::string> names;
  /// All entries; and for lists, the count of entries up to each row's end, as int64.
  std::string valuesFile, endsFile;
  Element element = Element::F64;
  program::Shape entryShape;
  bool isList = false;
  int64_t shortest = 0, longest = 0;
  NLOHMANN_DEFINE_TYPE_INTRUSIVE(FlatColumn, names, valuesFile, endsFile, element, entryShape,
                                 isList, shortest, longest)
};

struct FlatTable {
  std::string refusal;
  int64_t rows = 0;
  std::vector<std::string> names;
  /// By input.
  std::map<std::string, FlatColumn> columns;
  NLOHMANN_DEFINE_TYPE_INTRUSIVE(FlatTable, refusal, rows, names, columns)
};

struct TableColumn : FlatColumn {
  std::string label;
  Bytes values, ends;
};

struct Table {
  int64_t rows = 0;
  std::vector<std::string> names;
  std::map<std::string, TableColumn> columns;
};

/// `source` is for messages. Throws InputError.
Table openTable(const std::string &source, const std::vector<std::filesystem::path> &shards,
                std::span<const program::Input> inputs, const Columns &chosen);

} // namespace acc::runtime
