// A table's columns as the arrays that a model takes. Rows of different lengths are padded or
// packed as they are read.
#pragma once

#include "data/Dataset.h"
#include "data/Table.h"

namespace acc::runtime {

struct TableArrays {
  ArrayFile arrays;
  bool labelsAreTokens = false;
  /// As `Dataset::lengthsOf`.
  std::function<Dims(int64_t row)> lengthsOf = [](int64_t) { return Dims(); };
};

/// Throws InputError.
TableArrays arraysOf(Table table, std::span<const program::Input> inputs,
                     const DataSettings &settings);

} // namespace acc::runtime
