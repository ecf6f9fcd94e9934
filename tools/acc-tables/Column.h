// Writes one input's rows to the files that the ranks map.
#pragma once

#include "Cell.h"
#include "data/Table.h"

namespace acc::tables {

class Column {
public:
  Column(runtime::FlatColumn described, bool holdsIntegers);

  /// Throws BadCell if it is unlike the rows before.
  void add(const Cell &cell);
  runtime::FlatColumn finish();

private:
  void checkLike(const Cell &cell);
  void flush();

  runtime::FlatColumn flat;
  bool holdsIntegers;
  AtomicFile values, ends;
  std::string waitingValues, waitingEnds;
  int64_t rows = 0, entries = 0;
};

} // namespace acc::tables
