// What the two ways of changing a graph's batch size share.
#pragma once

#include "../Rewriting.h"
#include "BatchDim.h"

#include <stdexcept>

namespace acc::rebatch {

/// Thrown where the batch cannot be followed. The reason completes "it ...".
struct Refusal : std::runtime_error {
  Refusal(Location where, const char *reason) : runtime_error(reason), where(where) {}

  Location where;
};

/// Each builds the ops of `old`, and its return, where `b` points, on inputs with another batch.
void fromSeveralRows(Builder &b, Block &old, ValueRange inputs);
void fromOneRow(Builder &b, Block &old, ValueRange inputs);

/// A gather or a scatter. The table is operand 0, and its indices are the last operands.
struct Indexing {
  static std::optional<Indexing> of(Operation *op);

  bool isScatter = false;
  /// What is read from the table, or added to it.
  Value values;
  ValueRange indices;
  ArrayRef<int64_t> dims;
  /// The dimension of the table that each index addresses.
  Dims indexed;
};

/// The row that each element belongs to.
Expr rowNumbers(Builder &b, ArrayRef<int64_t> shape, BatchDim batch, int64_t rows, Type element);

/// Tells MaskRows that a dimension follows the batch of `input`, if the batch is outermost in it.
Value tieToBatch(Builder &b, Value x, BatchDim batch, Value input);

} // namespace acc::rebatch
