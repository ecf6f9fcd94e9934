// One row's value in one column.
#pragma once

#include "acc/Support/Error.h"
#include "data/Element.h"

namespace arrow {
class Array;
} // namespace arrow

namespace acc::tables {

using runtime::Element;

struct Cell {
  Element element = Element::F64;
  /// Empty for a number. An empty list has only its first size.
  program::Shape shape;
  std::string bytes;
};

/// Its message goes on from a cell's name, as in "is empty".
class BadCell : public InputError {
public:
  using InputError::InputError;
};

/// Says how to make numbers of it.
BadCell textInsteadOfNumbers(std::string_view sample);

/// These two throw BadCell. They reuse the cell's memory.
void readCell(const arrow::Array &column, int64_t row, Cell &cell);
/// A number, a truth value, or a list of them as Python or NumPy prints it.
void parseCell(std::string_view written, bool hasDecimalComma, Cell &cell);

std::string_view trimmed(std::string_view written);

} // namespace acc::tables
