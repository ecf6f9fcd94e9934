#include "data/Dataset.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"
#include "data/Sequences.h"
#include "data/Shards.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <ranges>

namespace acc::runtime {

using program::DType;
using program::Input;

namespace {

/// Larger arrays are checked as their batches load, so that a huge corpus starts at once.
constexpr int64_t mostElementsToScan = 1 << 27;

constexpr std::string_view labels = "labels";

std::string_view dimName(const Input &input, size_t dim) {
  return dim < input.dimNames.size() ? input.dimNames[dim] : std::string_view();
}

template <typename Integer>
void checkIndices(const Array &array, const Input &input, int64_t row, const std::byte *values) {
  int64_t count = program::elementCount(input.rowShape);
  for (const program::IndexRange &range : input.ranges) {
    for (int64_t i = 0; i < count; ++i) {
      Integer value = 0;
      std::memcpy(&value, values + i * sizeof value, sizeof value);
      if ((value < range.least || value >= range.limit) && range.ignored != value)
        throw InputError(text(array.label, " holds ", value, " in row ", row, ", outside ",
                              range.subject, ": expected ", range.least, " to ", range.limit - 1,
                              range.ignored ? text(", or ", *range.ignored) : ""));
    }
  }
}

class FileDataset final : public Dataset {
public:
  FileDataset(const std::string &source, const TableArrays &given,
              const program::Function &function)
      : batched(function.batch.whyNoBatch.empty()), tokensAreLabels(given.labelsAreTokens),
        rowCount(function.batch.rows), rowLengths(given.lengthsOf) {
    const ArrayFile &file = given.arrays;
    std::vector<std::string> missing;
    for (const Input &input : function.inputs) {
      bool standsIn = !file.contains(input.name) && !input.fallback.empty();
      const std::string &name = standsIn ? input.fallback : input.name;
      tokensAreLabels = tokensAreLabels || (standsIn && input.name == labels);
      if (auto known = arrays.find(name); known != arrays.end())
        add(input, known->second);
      else if (file.contains(name))
        add(input, file.at(name)());
      else if (!standsIn)
        missing.push_back(text('\'', name, "' (", describe(input), ')'));
    }
    for (const std::string &name : lossMasks)
      if (tokensAreLabels && missing.empty() && file.contains(name) && !arrays.contains(name))
        arrays.emplace(name, file.at(name)());
    // The labels of a .bin file are only its tokens again.
    ignoresLabels =
        file.contains("labels") && !arrays.contains("labels") && extensionOf(source) != ".bin";
    if (!missing.empty() && source.empty())
      throw InputError(text("--data is required, with the arrays ", join(missing, " and ")));
    if (!missing.empty())
      throw InputError(text(source, " has no array ", join(missing, " and no "), "; it holds ",
                            listSome(namesIn(file))));
  }

  int64_t rows() const override { return rowCount; }

  Dims dims() const override { return sizes; }

  Dims lengthsOf(int64_t row) const override { return rowLengths(row); }

  void check(std::span<const Input> inputs) const override {
    for (const Input &input : inputs) {
      const Array &array = arrays.at(input.name);
      if (!std::ranges::equal(rowShape(array), input.rowShape))
        throw mismatch(array, input);
      bool alwaysFits = isFloat(array.element) && array.element == elementOf(input.type);
      int64_t count = program::elementCount(array.shape);
      if (!alwaysFits && count > 0 && count <= mostElementsToScan)
        scan(array, input);
    }
  }

  void readRow(const Input &input, int64_t row, std::byte *destination) const override {
    readRow(input, row, destination, Access::Scattered);
  }

  void readRow(const Input &input, int64_t row, std::byte *destination, Access access) const {
    const Array &array = arrays.at(input.name);
    int64_t count = program::elementCount(input.rowShape);
    std::string scratch;
    if (auto value = convert(array.element, startOfRow(array, row, count, access, scratch),
                             elementOf(input.type), destination))
      throw InputError(text(array.label, " holds ", *value, " in row ", row,
                            ", which does not fit the input's type, ", program::name(input.type)));
    if (input.type == DType::I32)
      checkIndices<int32_t>(array, input, row, destination);
    if (input.type == DType::I64)
      checkIndices<int64_t>(array, input, row, destination);
    if (tokensAreLabels && input.name == labels && input.type == DType::I64)
      for (const std::string &mask : lossMasks)
        ignoreMasked(mask, row, std::span(reinterpret_cast<int64_t *>(destination), count));
  }

  bool hasUnusedLabels() const override { return ignoresLabels; }

  void requireUnchanged() const override {
    for (const auto &[name, array] : arrays)
      if (array.bytes.hasChanged())
        throw InputError(text(array.label, " was written to while the run was reading it"));
  }

  std::vector<Array> sources() const override {
    std::vector<Array> all;
    for (const auto &[name, array] : arrays)
      std::ranges::move(array.stored(), std::back_inserter(all));
    return all;
  }

private:
  std::string_view startOfRow(const Array &array, int64_t row, int64_t count, Access access,
                              std::string &scratch) const {
    std::span<const int64_t> whole = rowShape(array);
    return array.row(row, program::elementCount({whole.begin(), whole.end()}), access, scratch)
        .substr(0, count * traits(array.element).bytes);
  }

  void ignoreMasked(const std::string &name, int64_t row, std::span<int64_t> tokens) const {
    auto mask = arrays.find(name);
    if (mask == arrays.end() || mask->second.shape != arrays.at("labels").shape)
      return;
    std::vector<double> isReal(tokens.size());
    std::string scratch;
    convert(mask->second.element,
            startOfRow(mask->second, row, std::ssize(tokens), Access::Scattered, scratch),
            Element::F64, reinterpret_cast<std::byte *>(isReal.data()));
    for (size_t place = 0; place < tokens.size(); ++place)
      tokens[place] = isReal[place] != 0 ? tokens[place] : ignoredLabel;
  }

  /// "int64 [rows, sequence]".
  std::string describe(const Input &input) const {
    std::vector<std::string> dims(batched ? 1 : 0, "rows");
    for (size_t dim = 0; dim < input.rowShape.size(); ++dim)
      dims.push_back(dimName(input, dim).empty() ? text(input.rowShape[dim]) : input.dimNames[dim]);
    return text(program::name(input.type), " [", join(dims, ", "), ']');
  }

  InputError mismatch(const Array &array, const Input &input) const {
    return InputError(text(array.label, " is ", traits(array.element).name, ' ',
                           formatShape(array.shape), ", but the input '", input.name, "' needs ",
                           describe(input)));
  }

  std::span<const int64_t> rowShape(const Array &array) const {
    return std::span(array.shape).subspan(batched ? 1 : 0);
  }

  /// Sizes of 1 may be added or dropped, as in a column of labels.
  Array withRankOf(const Input &input, const Array &array) const {
    if (array.shape.size() == input.rowShape.size() + (batched ? 1 : 0))
      return array;
    if (!batched || array.shape.empty())
      throw mismatch(array, input);
    Array fitted = array;
    fitted.shape.resize(1);
    auto given = std::views::filter(rowShape(array), [](int64_t size) { return size != 1; });
    auto next = given.begin();
    for (size_t dim = 0; dim < input.rowShape.size(); ++dim) {
      bool isFixed = dimName(input, dim).empty();
      if (isFixed && input.rowShape[dim] == 1)
        fitted.shape.push_back(1);
      else if (next != given.end() && (!isFixed || *next == input.rowShape[dim]))
        fitted.shape.push_back(*next++);
      else
        throw mismatch(array, input);
    }
    if (next != given.end())
      throw mismatch(array, input);
    return fitted;
  }

  void add(const Input &input, const Array &given) {
    Array array = withRankOf(input, given);
    if (batched && arrays.empty())
      rowCount = array.shape[0];
    if (batched && array.shape[0] != rowCount)
      throw InputError(text(array.label, " has ", array.shape[0], " rows, but ",
                            arrays.begin()->second.label, " has ", rowCount));
    for (size_t dim = 0; dim < input.rowShape.size(); ++dim) {
      int64_t size = rowShape(array)[dim];
      if (!dimName(input, dim).empty())
        setDim(input.dimNames[dim], size, array);
      else if (size != input.rowShape[dim])
        throw mismatch(array, input);
    }
    arrays.emplace(input.name, array);
  }

  void setDim(const std::string &name, int64_t size, const Array &array) {
    const std::string &witness = witnesses.emplace(name, array.label).first->second;
    if (int64_t known = sizes.emplace(name, size).first->second; known != size)
      throw InputError(text(array.label, " gives the dimension '", name, "' the size ", size,
                            ", but ", witness, " gives it ", known));
  }

  /// Reads every row, and keeps few of them resident.
  void scan(const Array &array, const Input &input) const {
    int64_t count = program::elementCount(input.rowShape);
    int64_t rowsAtOnce = std::max<int64_t>(1, (1 << 20) / count);
    std::vector<std::byte> values(count * program::byteSize(input.type));
    for (int64_t first = 0; first < rows(); first += rowsAtOnce) {
      for (int64_t row = first; row < std::min(rows(), first + rowsAtOnce); ++row)
        readRow(input, row, values.data(), Access::InOrder);
      for (const Array &stored : array.stored())
        stored.bytes.release(stored.bytes.view());
    }
  }

  bool batched;
  bool tokensAreLabels = false, ignoresLabels = false;
  int64_t rowCount;
  std::function<Dims(int64_t)> rowLengths;
  /// By the name of the input.
  std::map<std::string, Array> arrays;
  Dims sizes;
  /// The array that first gave each dimension its size.
  std::map<std::string, std::string> witnesses;
};

/// For a model with one input, the file's only array serves whatever it is called. The labels that
/// a loss adds count on neither side.
void nameSoleArray(ArrayFile &file, std::span<const Input> inputs, const std::string &loss) {
  std::vector<std::string> wanted;
  for (const Input &input : inputs)
    if (loss.empty() || input.name != labels)
      wanted.push_back(input.name);
  std::vector<std::string> offered = namesIn(file);
  std::erase(offered, labels);
  for (const std::string &mask : lossMasks)
    if (offered.size() > 1)
      std::erase(offered, mask);
  if (wanted.size() == 1 && offered.size() == 1 && !file.contains(wanted[0]))
    file[wanted[0]] = file.extract(offered[0]).mapped();
}

/// As Transformers does, where the data has none: each row counts from 0.
void addPositions(ArrayFile &file, std::span<const Input> inputs) {
  if (inputs.empty() || !file.contains(inputs[0].name))
    return;
  file.try_emplace("position_ids", [readTokens = file.at(inputs[0].name)] {
    Array tokens = readTokens();
    std::vector<int64_t> places(tokens.shape.size() == 2 && tokens.shape[0] > 0 ? tokens.shape[1]
                                                                                : 0);
    if (places.empty())
      throw InputError(
          text("the data has no 'position_ids', and ", tokens.label, " holds no rows of tokens"));
    std::iota(places.begin(), places.end(), 0);
    std::string row(reinterpret_cast<const char *>(places.data()), places.size() * sizeof(int64_t));
    return Array::repeating("the positions of " + tokens.label, Element::I64, tokens.shape,
                            Bytes(row));
  });
}

ArrayFile openSource(const std::string &source, std::span<const Input> inputs,
                     const DataSettings &settings) {
  const std::string &loss = settings.loss;
  if (source.empty())
    return {};
  if (extensionOf(source) != ".bin") {
    std::error_code missing;
    if (std::filesystem::is_regular_file(source, missing) && extensionOf(source) == ".txt")
      throw InputError(text(source, " is text, which needs tokenising first: ", howToTokenise));
    ArrayFile file = openArrays(source);
    if (file.empty() && std::filesystem::is_directory(source, missing))
      throw InputError(text(source, " holds no table and no .npy file; name the file to read"));
    ArrayFile renamed;
    for (const auto &[input, names] : settings.columns) {
      if (names.size() != 1 || !file.contains(names[0]))
        throw InputError(text("--column ", input, " must name one array of ", source,
                              ", which holds ", listSome(namesIn(file))));
      renamed[input] = file.at(names[0]);
    }
    for (const auto &[input, names] : settings.columns)
      file.erase(names[0]);
    for (const auto &[input, read] : renamed)
      file[input] = read;
    nameSoleArray(file, inputs, loss);
    return file;
  }
  if (!loss.empty() && loss != "causal-lm" && std::ranges::count(inputs, labels, &Input::name) > 0)
    throw InputError(
        text(source, " holds only tokens, and with --loss ", loss, " the model would ",
             "learn to copy them; compile with --loss causal-lm to predict the next one"));
  for (const Input &input : inputs)
    if (input.name == labels && input.fallback.empty())
      throw InputError(text(
          source,
          " holds only tokens, and the model does not shift its labels, so it would "
          "learn to copy them; export it without its loss, and compile with --loss causal-lm"));
  return openTokens(source, inputs);
}

std::unique_ptr<Dataset> datasetOfTable(const std::string &source,
                                        const std::vector<std::filesystem::path> &shards,
                                        const program::Function &function,
                                        const DataSettings &settings) {
  Table table = openTable(source, shards, function.inputs, settings.columns);
  if (table.names.empty())
    throw InputError(text(source, " is empty"));
  TableArrays made = arraysOf(table, function.inputs, settings);
  for (const Input &input : function.inputs)
    if (!made.arrays.contains(input.name) && !made.arrays.contains(input.fallback))
      throw InputError(text(
          source, " has no column '", input.name, "'; it holds ", listSome(table.names),
          input.name.ends_with("input_ids") ? text(". Text needs tokenising first: ", howToTokenise)
                                            : suggestion(input.name, table.names),
          "\nIf it has another name, pass --column ", input.name, "=NAME"));
  auto dataset = std::make_unique<FileDataset>(source, made, function);
  dataset->description = text(table.rows, " rows of ", shards.front().string(),
                              shards.size() > 1 ? text(" and ", shards.size() - 1, " more") : "");
  for (const auto &[input, column] : table.columns) {
    if (column.names.size() == 1)
      continue;
    dataset->features[input] = column.names;
    dataset->description += text(", with ", listSome(column.names), " as '", input, "'");
  }
  return dataset;
}

} // namespace

std::unique_ptr<Dataset> openDataset(const std::string &source, const program::Function &function,
                                     const DataSettings &settings) {
  if (auto shards = findShards(source, settings.split); !shards.empty() && source != "synthetic")
    return datasetOfTable(source, shards, function, settings);
  if (settings.packs)
    throw InputError(
        text("--pack joins the rows of a table, such as a Parquet file, and ", source, " is none"));
  if (source == "synthetic")
    return syntheticDataset(function, settings.seed);
  ArrayFile file = openSource(source, function.inputs, settings);
  if (std::ranges::count(function.inputs, "position_ids", &Input::name) > 0)
    addPositions(file, function.inputs);
  return std::make_unique<FileDataset>(source, TableArrays{file}, function);
}

Dims compiledDims(std::span<const Input> inputs) {
  Dims dims;
  for (const Input &input : inputs)
    for (size_t dim = 0; dim < input.rowShape.size(); ++dim)
      if (!dimName(input, dim).empty())
        dims[input.dimNames[dim]] = input.rowShape[dim];
  return dims;
}

} // namespace acc::runtime
