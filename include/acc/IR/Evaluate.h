// Computing values in the compiler: shapes, indices and masks that depend on no data.
#pragma once

#include "acc/IR/Step.h"

namespace acc {

/// Evaluates on demand, and remembers. Use one only while the ops it has seen stay in place.
class Evaluator {
public:
  /// Larger tensors are left to run time.
  static constexpr int64_t largestCount = 1 << 20;

  /// Null if the value depends on data. A `step.extent` counts as the dimension's full size.
  DenseElementsAttr operator()(Value value);

  /// Fixes a value that could not be known otherwise.
  void assume(Value value, DenseElementsAttr elements) { known[value] = elements; }

private:
  DenseElementsAttr compute(Operation *op);

  DenseMap<Value, DenseElementsAttr> known;
};

/// The elements of an integer tensor; true is 1.
SmallVector<int64_t> integersOf(DenseElementsAttr elements);
DenseElementsAttr makeIntegers(ShapedType type, ArrayRef<int64_t> values);

/// Each to the nearest value of another float. Upstream folds only what needs no rounding.
DenseElementsAttr roundFloats(DenseElementsAttr elements, Type element);

/// The elements as a device stores them: each one written out, and a byte for a boolean.
std::string rawBytesOf(DenseElementsAttr elements);

/// Calls `visit` with each index of `shape`, in row-major order.
void forEachIndex(ArrayRef<int64_t> shape, function_ref<void(ArrayRef<int64_t>)> visit);

/// An element of one of several tensors, by its row-major position.
struct ElementSource {
  unsigned tensor = 0;
  int64_t position = 0;
};

/// The tensor whose element at each index is the one that `source` names.
DenseElementsAttr rearrange(ShapedType type, ArrayRef<DenseElementsAttr> tensors,
                            function_ref<ElementSource(ArrayRef<int64_t>)> source);

/// The fold of an `Evaluable` op on constants, when the result is tiny or has one repeated value.
OpFoldResult foldConstants(Operation *op, ArrayRef<Attribute> operands);

/// Bounds, both included, that the ops defining an integer tensor prove for its elements.
struct Interval {
  int64_t least = 0;
  int64_t most = 0;
};
std::optional<Interval> intervalOf(Value value);

} // namespace acc
