// Arithmetic on static shapes.
#pragma once

#include "acc/IR/MLIR.h"
#include "acc/Support/Arithmetic.h"

namespace acc {

using Shape = SmallVector<int64_t>;
using Dims = SmallVector<int64_t>;

inline ArrayRef<int64_t> shapeOf(Value value) {
  return cast<RankedTensorType>(value.getType()).getShape();
}
inline int64_t rankOf(Value value) { return static_cast<int64_t>(shapeOf(value).size()); }
inline Type elementTypeOf(Value value) { return getElementTypeOrSelf(value.getType()); }
inline bool isFloat(Value value) { return isa<FloatType>(elementTypeOf(value)); }
/// The float that a value is summed and computed in: f64 for that, and f32 for all else.
inline Type wideFloatOf(Value value) {
  return elementTypeOf(value).isF64() ? elementTypeOf(value) : Float32Type::get(value.getContext());
}

int64_t product(ArrayRef<int64_t> sizes);
inline int64_t countOf(Value value) { return product(shapeOf(value)); }
int64_t byteSize(Type element);
inline int64_t bytesOf(Value value) { return countOf(value) * byteSize(elementTypeOf(value)); }

/// first, first + 1, ..., last - 1.
Dims dimRange(int64_t first, int64_t last);
/// The dimensions below `rank` that are not in `dims`.
Dims otherDims(ArrayRef<int64_t> dims, int64_t rank);
/// values[dims[0]], values[dims[1]], ...
Shape pick(ArrayRef<int64_t> values, ArrayRef<int64_t> dims);
Dims inverse(ArrayRef<int64_t> permutation);
Shape withSize(ArrayRef<int64_t> shape, int64_t dim, int64_t size);
Shape rowMajorStrides(ArrayRef<int64_t> shape);
/// An index's place in row-major order.
int64_t positionOf(ArrayRef<int64_t> index, ArrayRef<int64_t> shape);

/// A smallest run of dimensions that a reshape turns into another run. Sizes of 1 are left out.
struct ReshapeGroup {
  Dims from, to;
};
SmallVector<ReshapeGroup> reshapeGroups(ArrayRef<int64_t> from, ArrayRef<int64_t> to);

/// Where a reshape puts dimension `dim`, if it leaves it intact.
std::optional<int64_t> dimAfterReshape(ArrayRef<int64_t> from, ArrayRef<int64_t> to, int64_t dim);

/// A tensor's elements as found in the memory of the dense tensor `base`.
struct StridedView {
  Value base;
  int64_t offset = 0;
  Shape shape;
  Shape strides;

  static StridedView whole(Value base);
  bool isContiguous() const;
  /// The view after a reshape, transpose, slice or view; nothing if strides cannot express it.
  std::optional<StridedView> after(Operation *op) const;
};

/// How a library sees a view of shape [batch, rows, columns].
struct MatrixLayout {
  bool transposed = false;
  int64_t leading = 0;

  static std::optional<MatrixLayout> of(const StridedView &view);
};

/// The letters of `step.dot`'s formula.
struct Einsum {
  std::string lhs, rhs, result;

  static Einsum parse(StringRef formula);
  /// The formula, with the letters renamed in order of appearance so that equal dots look equal.
  std::string str() const;
};

} // namespace acc
