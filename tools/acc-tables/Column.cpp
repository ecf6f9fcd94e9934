#include "Column.h"

#include "acc/Support/Text.h"

#include <cmath>
#include <cstring>

namespace acc::tables {

Column::Column(runtime::FlatColumn described, bool holdsIntegers)
    : flat(std::move(described)), holdsIntegers(holdsIntegers), values(flat.valuesFile),
      ends(flat.endsFile) {}

/// Text is read as float64, which has gaps between large integers.
static void checkExact(const Cell &cell) {
  constexpr double firstGap = 0x1p53;
  for (size_t start = 0; cell.element == Element::F64 && start < cell.bytes.size();
       start += sizeof(double)) {
    double number = 0;
    std::memcpy(&number, &cell.bytes[start], sizeof number);
    if (std::isfinite(number) && std::abs(number) >= firstGap)
      throw BadCell("holds too large an integer to be exact; save it as int64, in Parquet");
  }
}

void Column::checkLike(const Cell &cell) {
  bool isList = !cell.shape.empty();
  if (rows > 0 && isList != flat.isList)
    throw BadCell(isList ? "is a list, after rows with single numbers"
                         : "is a single number, after rows with lists");
  flat.isList = isList;
  if (isList && cell.shape[0] == 0)
    return;
  program::Shape entry(cell.shape.begin() + (isList ? 1 : 0), cell.shape.end());
  if (entries > 0 && entry != flat.entryShape)
    throw BadCell(text("has entries of ", formatShape(entry), ", after rows with entries of ",
                       formatShape(flat.entryShape), "; only the outermost length may vary"));
  flat.entryShape = std::move(entry);
  flat.element = entries > 0 ? flat.element : cell.element;
}

void Column::add(const Cell &cell) {
  checkLike(cell);
  if (holdsIntegers)
    checkExact(cell);
  size_t start = waitingValues.size();
  waitingValues.resize(start +
                       program::elementCount(cell.shape) * runtime::traits(flat.element).bytes);
  if (auto misfit = convert(cell.element, cell.bytes, flat.element,
                            reinterpret_cast<std::byte *>(&waitingValues[start])))
    throw BadCell(text("holds ", *misfit, ", but the first file has ",
                       runtime::traits(flat.element).name, " there"));

  int64_t length = flat.isList ? cell.shape[0] : 1;
  flat.shortest = rows++ > 0 ? std::min(flat.shortest, length) : length;
  flat.longest = std::max(flat.longest, length);
  entries += length;
  if (flat.isList)
    waitingEnds.append(reinterpret_cast<const char *>(&entries), sizeof entries);
  if (constexpr size_t pieceBytes = 1 << 20; waitingValues.size() + waitingEnds.size() > pieceBytes)
    flush();
}

void Column::flush() {
  values.append(std::exchange(waitingValues, {}));
  ends.append(std::exchange(waitingEnds, {}));
}

runtime::FlatColumn Column::finish() {
  flush();
  values.commit();
  ends.commit();
  return flat;
}

} // namespace acc::tables
