// Computes any element of any value in a fused region, from the kernel's arguments.
#pragma once

#include "Indexing.h"
#include "Scalars.h"

namespace acc::codegen {

/// The iterations that this worker runs: first, first + step, and so on below `end`.
struct Share {
  Value first, end, step;
};

class Elements {
public:
  Elements(ImplicitLocOpBuilder &b, IntegerType indexType, Arithmetic arithmetic)
      : indexer(b, indexType), b(b), scalars(b, arithmetic) {}

  Indexer indexer;

  /// From now on `tensor` is read from memory.
  void bind(Value tensor, Value pointer) { pointers[tensor] = pointer; }
  /// From now on a reduction has this value: that of the row being worked on.
  void setRowValue(Value tensor, Value value) { rowValues[tensor] = value; }

  /// The element at a row-major position. Lanes where `guard` is false may be outside the tensor,
  /// and get any value.
  Value at(Value tensor, const Index &position, Value guard = {});

  Value load(Value tensor, Value pointer, const Index &position, Value guard = {});
  void store(Value tensor, Value pointer, const Index &position, Value value);
  /// The two halves of `store`: a vector of what memory holds for the value, and writing that.
  Value bitsOf(Value tensor, Value value);
  void storeBits(Value pointer, const Index &position, Value bits);

  /// The position in a gather's or scatter's table for a position in its values.
  Index tablePosition(Value table, ValueRange indices, ArrayRef<int64_t> dims, Value values,
                      const Index &position, Value guard);

  using LoopBody = function_ref<SmallVector<Value>(const Index &, ValueRange)>;
  /// A loop over part of [0, count), which carries values.
  ValueRange loop(const Share &share, int64_t count, ValueRange inits, LoopBody body);
  void loop(const Share &share, int64_t count, function_ref<void(const Index &)> body);
  /// Runs `body` if `condition` holds, or if it is null.
  void when(Value condition, function_ref<void()> body);
  Share all(int64_t count);

private:
  /// What has been emitted and may be used again, until the enclosing region ends.
  struct Known {
    std::map<std::tuple<void *, Index, void *>, Value> elements;
    /// Under a guard, coordinates can be out of range and yet right, so dividing cannot find them.
    std::map<std::tuple<Shape, Index, void *>, SmallVector<Index>> coordinates;
  };

  void inScope(function_ref<void()> body);
  SmallVector<Index> coordinatesOf(Value tensor, const Index &position, Value guard);
  Value atCoordinates(Value tensor, ArrayRef<Index> coordinates, Value guard);
  Value compute(Operation *op, const Index &position, Value guard);
  Value computeMovement(Operation *op, SmallVector<Index> coordinates, Value guard);
  Value computeReduction(ReduceOp op, ArrayRef<Index> kept, Value guard);
  /// `input` placed at `low`, where that covers the coordinates; elsewhere `otherwise`.
  Value placed(Value input, ArrayRef<int64_t> low, SmallVector<Index> coordinates,
               ArrayRef<int64_t> shape, Value guard, Value otherwise);
  Value address(Value pointer, Type stored, Value position);
  unsigned alignmentOf(const Index &position, Type stored) const;

  ImplicitLocOpBuilder &b;
  Scalars scalars;
  DenseMap<Value, Value> pointers, rowValues;
  Known known;
};

} // namespace acc::codegen
