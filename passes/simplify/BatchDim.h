// Where the batch lies in a tensor.
#pragma once

#include "acc/IR/Step.h"

namespace acc {

/// Index i of dimension `dim` belongs to row (i / inner) % rows of the batch.
struct BatchDim {
  int64_t dim = 0;
  int64_t inner = 1;

  auto operator<=>(const BatchDim &) const = default;
};

/// Nothing if the reshape splits the `rows` among dimensions, or if the tensor is empty.
inline std::optional<BatchDim> reshaped(BatchDim batch, ArrayRef<int64_t> from,
                                        ArrayRef<int64_t> to, int64_t rows) {
  int64_t stride = rowMajorStrides(from)[batch.dim] * batch.inner;
  for (auto [dim, size, unit] : llvm::enumerate(to, rowMajorStrides(to)))
    if (unit > 0 && stride > 0 && stride % unit == 0 && size % (stride / unit * rows) == 0)
      return BatchDim{static_cast<int64_t>(dim), stride / unit};
  return std::nullopt;
}

} // namespace acc
