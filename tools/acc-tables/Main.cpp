// acc-tables STEM: carries out STEM.request, and answers in STEM.table. See runtime/data/Table.h.
#include "Column.h"
#include "Selection.h"
#include "Shard.h"

#include <arrow/array.h>

namespace acc::tables {
namespace {

class Flattener {
public:
  Flattener(runtime::TableRequest request, std::string stem)
      : request(std::move(request)), stem(std::move(stem)) {}

  runtime::FlatTable run() {
    for (const std::string &path : request.shards) {
      try {
        addShard(*openShard(path));
      } catch (const InputError &error) {
        throw InputError(text("cannot read ", path, ": ", error.what()));
      }
    }
    for (auto &[input, column] : columns)
      table.columns[input] = column.finish();
    return table;
  }

private:
  void start(const std::vector<std::string> &names) {
    table.names = names;
    selection = select(names, request);
    for (const auto &[input, chosen] : selection) {
      std::string files = text(stem, columns.size());
      runtime::FlatColumn described{
          .names = chosen, .valuesFile = files + ".values", .endsFile = files + ".ends"};
      columns.try_emplace(input, described, std::ranges::count(request.integerInputs, input) > 0);
      wanted.insert(wanted.end(), chosen.begin(), chosen.end());
    }
  }

  void addShard(Shard &shard) {
    if (shard.names.empty())
      return;
    if (table.names.empty())
      start(shard.names);
    for (const std::string &name : wanted)
      if (int64_t count = std::ranges::count(shard.names, name); count != 1)
        throw InputError(
            count > 1 ? text("it has ", count, " columns called '", name, "'")
                      : text("it has no column '", name, "'; it holds ", join(shard.names, ", ")));
    if (wanted.empty())
      return;
    Shard::Batches batches = shard.read(wanted);
    int64_t rowsBefore = table.rows;
    while (std::shared_ptr<arrow::RecordBatch> batch = valueOf(batches->Next())) {
      require(batch->ValidateFull());
      Sources sources = sourcesIn(*batch);
      for (int64_t row = 0; row < batch->num_rows(); ++row)
        if (!shard.isBlank(*batch, row))
          addRow(shard, sources, row, table.rows++ - rowsBefore);
    }
  }

  /// For each of `wanted`.
  using Sources = std::vector<std::shared_ptr<arrow::Array>>;

  Sources sourcesIn(const arrow::RecordBatch &batch) const {
    std::map<std::string, int, std::less<>> places;
    for (int place = 0; place < batch.num_columns(); ++place) {
      places.emplace(trimmed(batch.column_name(place)), place);
      places[batch.column_name(place)] = place;
    }
    Sources sources;
    for (const std::string &name : wanted)
      sources.push_back(batch.column(places.at(name)));
    return sources;
  }

  void addRow(const Shard &shard, const Sources &sources, int64_t row, int64_t rowInFile) {
    size_t next = 0;
    try {
      for (const auto &[input, chosen] : selection) {
        features.shape = {std::ssize(chosen)};
        features.bytes.resize(chosen.size() * sizeof(double));
        for (size_t place = 0; place < chosen.size(); ++place) {
          shard.readCell(*sources[next++], row, cell);
          if (chosen.size() > 1)
            addFeature(input, place);
        }
        columns.at(input).add(chosen.size() > 1 ? features : cell);
      }
    } catch (const BadCell &bad) {
      throw InputError(text("row ", rowInFile, " of the column '", wanted[next - 1], "' ",
                            bad.what(),
                            wanted.size() > selection.size()
                                ? "\nTo leave a column out, name the others with --column"
                                : ""));
    }
  }

  void addFeature(const std::string &input, size_t place) {
    if (!cell.shape.empty())
      throw BadCell(text("is one of several columns that could be the input '", input,
                         "'; choose it with --column ", input, "=NAME"));
    if (auto misfit =
            convert(cell.element, cell.bytes, Element::F64,
                    reinterpret_cast<std::byte *>(&features.bytes[place * sizeof(double)])))
      throw BadCell(text("holds ", *misfit, ", which no float can"));
  }

  runtime::TableRequest request;
  std::string stem;
  runtime::FlatTable table;
  Selection selection;
  /// All of `selection`, in its order.
  std::vector<std::string> wanted;
  std::map<std::string, Column> columns;
  Cell cell, features;
};

int answer(const std::string &stem) {
  runtime::FlatTable table;
  try {
    table = Flattener(Json::parse(MappedFile(stem + ".request").bytes()), stem).run();
  } catch (const std::exception &error) {
    table.refusal = error.what();
  }
  writeFile(stem + ".table", printJson(table));
  return 0;
}

} // namespace
} // namespace acc::tables

int main(int argc, char **argv) {
  return acc::runTool("acc-tables", [&] {
    if (argc != 2)
      throw acc::InputError("a run starts this program by itself, when --data is a table");
    return acc::tables::answer(argv[1]);
  });
}
