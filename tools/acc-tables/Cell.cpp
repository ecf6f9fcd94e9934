#include "Cell.h"

#include "acc/Support/Text.h"
#include "data/Table.h"

#include <algorithm>
#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/scalar.h>
#include <charconv>
#include <map>
#include <utility>

namespace acc::tables {

BadCell textInsteadOfNumbers(std::string_view sample) {
  constexpr size_t shown = 40;
  return BadCell(
      text("holds text, '", sample.substr(0, shown), sample.size() > shown ? "..." : "",
           "', where the model needs numbers. Classes need numbering, and sentences tokenising:",
           runtime::howToTokenise));
}

std::string_view trimmed(std::string_view written) {
  constexpr std::string_view blanks = " \t\r\n";
  written.remove_prefix(std::min(written.size(), written.find_first_not_of(blanks)));
  return written.substr(0, written.find_last_not_of(blanks) + 1);
}

/// All lists at one depth must be equally long.
static void noteLength(Cell &cell, size_t depth, int64_t length) {
  if (cell.shape.size() <= depth)
    cell.shape.resize(depth + 1, -1);
  if (int64_t known = std::exchange(cell.shape[depth], length); known >= 0 && known != length)
    throw BadCell(text("has inner lists of ", known, " and of ", length, " elements"));
}

//===--- From Arrow's types -------------------------------------------------------------------===//

static std::optional<Element> elementOf(arrow::Type::type type) {
  using enum arrow::Type::type;
  static const std::map<arrow::Type::type, Element> elements{
      {UINT8, Element::U8},   {INT8, Element::I8},    {UINT16, Element::U16},
      {INT16, Element::I16},  {UINT32, Element::U32}, {INT32, Element::I32},
      {UINT64, Element::U64}, {INT64, Element::I64},  {HALF_FLOAT, Element::F16},
      {FLOAT, Element::F32},  {DOUBLE, Element::F64}};
  auto found = elements.find(type);
  return found == elements.end() ? std::nullopt : std::optional(found->second);
}

static void append(const arrow::Array &array, int64_t first, int64_t count, size_t depth,
                   Cell &cell);

template <typename Lists>
static void appendLists(const arrow::Array &array, int64_t first, int64_t count, size_t depth,
                        Cell &cell) {
  const auto &lists = static_cast<const Lists &>(array);
  append(*lists.values(), 0, 0, depth + 1, cell); // For the element type.
  for (int64_t index = first; index < first + count; ++index) {
    noteLength(cell, depth, lists.value_length(index));
    append(*lists.values(), lists.value_offset(index), lists.value_length(index), depth + 1, cell);
  }
}

static void append(const arrow::Array &array, int64_t first, int64_t count, size_t depth,
                   Cell &cell) {
  if (array.null_count() > 0)
    for (int64_t index = first; index < first + count; ++index)
      if (array.IsNull(index))
        throw BadCell(depth == 0 ? "has no value" : "has a list with a missing value");
  if (std::optional<Element> element = elementOf(array.type_id())) {
    int64_t size = runtime::traits(cell.element = *element).bytes;
    if (count > 0)
      cell.bytes.append(array.data()->GetValues<char>(1, (array.offset() + first) * size),
                        count * size);
    return;
  }
  switch (array.type_id()) {
  case arrow::Type::BOOL:
    cell.element = Element::Bool;
    for (int64_t index = first; index < first + count; ++index)
      cell.bytes += static_cast<char>(static_cast<const arrow::BooleanArray &>(array).Value(index));
    return;
  case arrow::Type::LIST:
    return appendLists<arrow::ListArray>(array, first, count, depth, cell);
  case arrow::Type::LARGE_LIST:
    return appendLists<arrow::LargeListArray>(array, first, count, depth, cell);
  case arrow::Type::FIXED_SIZE_LIST:
    return appendLists<arrow::FixedSizeListArray>(array, first, count, depth, cell);
  case arrow::Type::EXTENSION:
    return append(*static_cast<const arrow::ExtensionArray &>(array).storage(), first, count, depth,
                  cell);
  case arrow::Type::DICTIONARY:
    for (int64_t index = first; index < first + count; ++index) {
      const auto &coded = static_cast<const arrow::DictionaryArray &>(array);
      append(*coded.dictionary(), coded.GetValueIndex(index), 1, depth, cell);
    }
    return;
  case arrow::Type::STRING:
  case arrow::Type::LARGE_STRING:
  case arrow::Type::STRING_VIEW:
    if (count > 0)
      throw textInsteadOfNumbers(array.GetScalar(first).ValueOrDie()->ToString());
    return;
  default:
    throw BadCell(text("is of the type ", array.type()->ToString(),
                       "; decode it to numbers or lists of them, and save the data again"));
  }
}

void readCell(const arrow::Array &column, int64_t row, Cell &cell) {
  cell.shape.clear();
  cell.bytes.clear();
  append(column, row, 1, 0, cell);
}

//===--- From text ----------------------------------------------------------------------------===//

static std::optional<double> numberIn(std::string_view word) {
  if (word == "True" || word == "true" || word == "TRUE")
    return 1;
  if (word == "False" || word == "false" || word == "FALSE")
    return 0;
  word.remove_prefix(word.starts_with('+') ? 1 : 0);
  double number = 0;
  auto [end, error] = std::from_chars(word.begin(), word.end(), number);
  return error == std::errc() && end == word.end() ? std::optional(number) : std::nullopt;
}

static void appendNumber(std::string_view word, std::string_view written, Cell &cell) {
  if (word == "...")
    throw BadCell("has a list that was cut short with '...'; save the data as Parquet");
  std::optional<double> number = numberIn(word);
  if (!number)
    throw textInsteadOfNumbers(written);
  cell.bytes.append(reinterpret_cast<const char *>(&*number), sizeof *number);
}

void parseCell(std::string_view written, bool hasDecimalComma, Cell &cell) {
  cell.element = Element::F64;
  cell.shape.clear();
  cell.bytes.clear();
  written = trimmed(written);
  if (written.empty())
    throw BadCell("has no value");
  if (!written.starts_with('[')) {
    std::string word(written);
    if (hasDecimalComma)
      std::ranges::replace(word, ',', '.');
    return appendNumber(word, written, cell);
  }

  // The elements so far of each open list, after the count of the outermost ones.
  std::vector<int64_t> counts{0};
  for (std::string_view rest = written; !rest.empty();) {
    size_t length = std::min(rest.size(), rest.find_first_of("[], \t\r\n"));
    counts.back() += length > 0 || rest.front() == '[' ? 1 : 0;
    if (length > 0) {
      appendNumber(rest.substr(0, length), written, cell);
    } else if (rest.front() == '[') {
      counts.push_back(0);
    } else if (rest.front() == ']') {
      if (counts.size() == 1)
        throw textInsteadOfNumbers(written);
      noteLength(cell, counts.size() - 2, counts.back());
      counts.pop_back();
    }
    rest.remove_prefix(std::max<size_t>(length, 1));
  }
  if (counts != std::vector<int64_t>{1} ||
      std::cmp_not_equal(program::elementCount(cell.shape) * sizeof(double), cell.bytes.size()))
    throw textInsteadOfNumbers(written);
}

} // namespace acc::tables
