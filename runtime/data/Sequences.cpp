#include "data/Sequences.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace acc::runtime {

using program::Input;

namespace {

constexpr const char *labels = "labels", *mask = "attention_mask", *positions = "position_ids",
                     *tokenTypes = "token_type_ids";

std::span<const int64_t> endsOf(const TableColumn &column) {
  std::string_view bytes = column.ends.view();
  return {reinterpret_cast<const int64_t *>(bytes.data()), bytes.size() / sizeof(int64_t)};
}

bool isRagged(const TableColumn &column) { return column.shortest != column.longest; }

std::string lengthName(const Input &input) {
  return input.dimNames.empty() ? "" : input.dimNames[0];
}

std::string bytesOf(const std::vector<int64_t> &numbers) {
  return {reinterpret_cast<const char *>(numbers.data()), numbers.size() * sizeof(int64_t)};
}

Array denseArray(const TableColumn &column, int64_t rows) {
  program::Shape shape = column.entryShape;
  if (column.isList)
    shape.insert(shape.begin(), column.longest);
  shape.insert(shape.begin(), rows);
  return {column.label, column.element, shape, column.values};
}

/// Which of a column's entries each row of the model has. Padding follows them.
struct Rows {
  TableColumn column;
  int64_t length = 0;
  bool arePacked = false;

  int64_t end(int64_t row) const {
    int64_t entries = 0;
    std::string scratch;
    if (row >= 0)
      column.ends
          .read(column.ends.view().substr(row * sizeof entries, sizeof entries), Access::Scattered,
                scratch)
          .copy(reinterpret_cast<char *>(&entries), sizeof entries);
    return entries;
  }
  int64_t total() const { return end(std::ssize(endsOf(column)) - 1); }
  int64_t count() const {
    return arePacked ? (total() + length - 1) / length : std::ssize(endsOf(column));
  }
  int64_t first(int64_t row) const { return arePacked ? row * length : end(row - 1); }
  int64_t size(int64_t row) const {
    return std::min(length, (arePacked ? total() : end(row)) - first(row));
  }

  /// Each counts from its document's start, or from the row's.
  std::vector<int64_t> places(int64_t row) const {
    std::vector<int64_t> counted(length);
    std::iota(counted.begin(), counted.end(), 0);
    if (!arePacked)
      return counted;
    int64_t start = first(row), documents = std::ssize(endsOf(column));
    int64_t document = *std::ranges::partition_point(std::views::iota(int64_t{0}, documents),
                                                     [&](int64_t x) { return end(x) <= start; });
    for (; document < documents && end(document) < start + length; ++document)
      std::iota(counted.begin() + (end(document) - start), counted.end(), 0);
    return counted;
  }

  std::string entries(int64_t row) const {
    int64_t entryBytes = program::elementCount(column.entryShape) * traits(column.element).bytes;
    std::string scratch;
    std::string bytes(column.values.read(
        column.values.view().substr(first(row) * entryBytes, size(row) * entryBytes),
        Access::Scattered, scratch));
    bytes.resize(length * entryBytes);
    return bytes;
  }

  /// A packed document's first token does not follow from the document before.
  std::string labelsOf(int64_t row) const {
    std::vector<int64_t> classes(length);
    if (auto misfit = convert(column.element, entries(row), Element::I64,
                              reinterpret_cast<std::byte *>(classes.data())))
      throw InputError(text(column.label, " holds ", *misfit, ", which is no label"));
    std::fill(classes.begin() + size(row), classes.end(), ignoredLabel);
    if (arePacked)
      std::ranges::transform(
          places(row), classes, classes.begin(),
          [](int64_t place, int64_t label) { return place == 0 ? ignoredLabel : label; });
    return bytesOf(classes);
  }

  std::string maskOfPacked(int64_t row) const {
    std::string isReal(length, 0);
    if (convert(column.element, entries(row), Element::Bool,
                reinterpret_cast<std::byte *>(isReal.data())) ||
        std::ranges::count(isReal, 1) != size(row))
      throw InputError(text(column.label,
                            " shows that the rows are padded, and --pack would keep "
                            "that padding; tokenise without padding, or leave out --pack"));
    return isReal;
  }

  Array array(Element element, const program::Shape &entry,
              std::string (*make)(const Rows &, int64_t)) const {
    program::Shape shape{count(), length};
    shape.insert(shape.end(), entry.begin(), entry.end());
    auto flat = [&](Element stored, const Bytes &bytes) {
      return Array(column.label, stored, {std::ssize(bytes.view()) / traits(stored).bytes}, bytes);
    };
    return Array::made(column.label, element, shape,
                       {flat(column.element, column.values), flat(Element::I64, column.ends),
                        flat(Element::U8, Bytes(text(length, ' ', arePacked)))},
                       [rows = *this, make](int64_t row) { return make(rows, row); });
  }
};

class Arranger {
public:
  Arranger(Table given, std::span<const Input> inputs, const DataSettings &settings)
      : table(std::move(given)), inputs(inputs), settings(settings) {
    for (const Input &input : inputs)
      if (auto found = table.columns.find(input.name);
          !tokens && found != table.columns.end() && found->second.isList &&
          !input.rowShape.empty() && input.name != labels && input.name != mask &&
          input.name != positions && input.name != tokenTypes)
        tokens = &input;
  }

  TableArrays run() {
    bool labelsAreTokens = lacksLabelsOfTokens();
    if (labelsAreTokens)
      table.columns[labels] = tokenColumn();
    if (settings.packs)
      checkPacking();
    for (const Input &input : inputs)
      if (auto found = table.columns.find(input.name); found != table.columns.end())
        add(input.name, arrayFor(input, found->second));
    if (tokens)
      addMaskAndPositions();
    for (const std::string &name : lossMasks)
      if (labelsAreTokens && table.columns.contains(name) && !arrays.contains(name)) {
        requireLengthsOfTokens(table.columns.at(name), "to which it belongs");
        add(name, paddedArray(name, {table.columns.at(name), lengthOf(*tokens), settings.packs}));
      }
    return {arrays, labelsAreTokens, rowLengths()};
  }

private:
  const Input *inputNamed(const std::string &name) const {
    auto found = std::ranges::find(inputs, name, &Input::name);
    return found == inputs.end() ? nullptr : &*found;
  }

  void add(const std::string &name, const Array &array) {
    arrays[name] = [array] { return array; };
  }

  const TableColumn &tokenColumn() const { return table.columns.at(tokens->name); }
  bool predictsNextTokens() const {
    return inputNamed(labels) && !inputNamed(labels)->fallback.empty();
  }

  /// A language model learns its own tokens, where the data has no labels, or only a class for each
  /// row.
  bool lacksLabelsOfTokens() const {
    auto found = table.columns.find(labels);
    return tokens && predictsNextTokens() &&
           (found == table.columns.end() ||
            (!found->second.isList && found->second.entryShape.empty()));
  }

  void checkPacking() const {
    if (!tokens || !predictsNextTokens())
      throw InputError(
          "--pack is for a model that predicts the next token, and a column of tokens");
    for (const auto &[name, column] : table.columns)
      requireLengthsOfTokens(column, "so --pack cannot join the rows");
  }

  void requireLengthsOfTokens(const TableColumn &column, const char *consequence) const {
    std::span<const int64_t> wanted = endsOf(tokenColumn());
    if (auto [own, other] = std::ranges::mismatch(endsOf(column), wanted); other != wanted.end())
      throw InputError(text("row ", other - wanted.begin(), " of ", column.label,
                            " is not as long as that of '", tokens->name, "', ", consequence));
  }

  /// The compiled one, or else the longest row of all inputs that share the dimension.
  int64_t lengthOf(const Input &input) const {
    if (settings.packs || lengthName(input).empty())
      return input.rowShape[0];
    int64_t longest = settings.padsToCompiledLength ? input.rowShape[0] : 1;
    for (const Input &other : inputs)
      if (auto found = table.columns.find(other.name);
          found != table.columns.end() && lengthName(other) == lengthName(input))
        longest = std::max(longest, found->second.longest);
    return longest;
  }

  std::function<Dims(int64_t)> rowLengths() const {
    std::multimap<std::string, Rows> padded;
    for (const Input &input : inputs)
      if (auto found = table.columns.find(input.name);
          found != table.columns.end() && found->second.isList && !lengthName(input).empty())
        padded.emplace(lengthName(input), Rows{found->second, lengthOf(input)});
    // Only a row's outermost dimension can be cut short.
    for (const Input &input : inputs)
      for (size_t dim = 1; dim < input.dimNames.size(); ++dim)
        padded.erase(input.dimNames[dim]);
    if (settings.packs ||
        std::ranges::none_of(padded, [](const auto &x) { return isRagged(x.second.column); }))
      padded.clear();
    return [padded](int64_t row) {
      Dims lengths;
      for (const auto &[name, rows] : padded)
        lengths[name] = std::max(lengths[name], rows.size(row));
      return lengths;
    };
  }

  bool needsRows(const Input &input, const TableColumn &column) const {
    if (!column.isList || input.rowShape.empty())
      return false;
    bool isMasked = tokens && (inputNamed(mask) || settings.loss == "causal-lm");
    return settings.packs || isRagged(column) || (isMasked && column.longest < lengthOf(input));
  }

  Array arrayFor(const Input &input, const TableColumn &column) const {
    if (!needsRows(input, column) && !isRagged(column))
      return denseArray(column, table.rows);
    if (!settings.packs)
      checkPadding(input, column);
    return paddedArray(input.name, {column, lengthOf(input), settings.packs});
  }

  static Array paddedArray(const std::string &name, const Rows &rows) {
    const TableColumn &column = rows.column;
    if (name == mask && rows.arePacked)
      return rows.array(Element::Bool, {},
                        [](const Rows &x, int64_t row) { return x.maskOfPacked(row); });
    if (name == labels)
      return rows.array(Element::I64, {},
                        [](const Rows &x, int64_t row) { return x.labelsOf(row); });
    return rows.array(column.element, column.entryShape,
                      [](const Rows &x, int64_t row) { return x.entries(row); });
  }

  void checkPadding(const Input &input, const TableColumn &column) const {
    std::string lengths =
        text(column.label, " has rows of ", column.shortest, " to ", column.longest, " elements");
    if (input.rowShape.empty())
      throw InputError(text(lengths, ", but the input '", input.name, "' takes one number"));
    if (column.longest > lengthOf(input))
      throw InputError(
          text(lengths, ", but the model takes ", lengthOf(input),
               "; truncate them, give --pack, or export it with a length that may vary"));
    if (input.name == labels && (isFloat(elementOf(input.type)) || !column.entryShape.empty()))
      throw InputError(text(lengths, ", and only labels that are classes can be padded"));
    if (input.name != labels && !inputNamed(mask) && settings.loss != "causal-lm")
      throw InputError(
          text(lengths, ", and the model would take padding for data; export it with an input '",
               mask, "', or if it is a language model, compile it with --loss causal-lm"));
    if (tokens && (input.name == mask || input.name == positions || input.name == tokenTypes ||
                   (input.name == labels && !settings.loss.empty())))
      requireLengthsOfTokens(column, "to which it belongs");
  }

  void addMaskAndPositions() {
    Rows rows{tokenColumn(), lengthOf(*tokens), settings.packs};
    if (inputNamed(mask) && !arrays.contains(mask))
      add(mask, rows.array(Element::Bool, {}, [](const Rows &x, int64_t row) {
        return std::string(x.size(row), 1) + std::string(x.length - x.size(row), 0);
      }));
    if (inputNamed(tokenTypes) && !arrays.contains(tokenTypes))
      add(tokenTypes, rows.array(Element::U8, {},
                                 [](const Rows &x, int64_t) { return std::string(x.length, 0); }));
    if (inputNamed(positions) && (settings.packs || !arrays.contains(positions)))
      add(positions, rows.array(Element::I64, {},
                                [](const Rows &x, int64_t row) { return bytesOf(x.places(row)); }));
  }

  Table table;
  std::span<const Input> inputs;
  const DataSettings &settings;
  /// The first input that is a sequence, by which the mask goes.
  const Input *tokens = nullptr;
  ArrayFile arrays;
};

} // namespace

TableArrays arraysOf(Table table, std::span<const Input> inputs, const DataSettings &settings) {
  return Arranger(std::move(table), inputs, settings).run();
}

} // namespace acc::runtime
