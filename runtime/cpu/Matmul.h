// Matrix products, by oneDNN.
#pragma once

#include "acc/Program/Program.h"

#include <cstddef>

namespace acc::runtime::cpu {

/// Stored by rows, or by columns if `transposed`, with `leading` elements between them.
struct Operand {
  const float *data = nullptr;
  int64_t leading = 0;
  bool transposed = false;

  Operand transpose() const { return {data, leading, !transposed}; }
  /// The block that starts at that element.
  Operand from(int64_t row, int64_t column) const {
    return {data + (transposed ? column * leading + row : row * leading + column), leading,
            transposed};
  }
};

/// result[m, n] = scale * lhs[m, k] rhs[k, n], added to what is there if `accumulate`.
struct Product {
  int64_t m = 0, n = 0, k = 0;
  Operand lhs, rhs;
  float *result = nullptr;
  int64_t resultLeading = 0;
  float scale = 1;
  bool accumulate = false;
  /// Also added, unless null: a row to each row, and, without `accumulate`, a matrix that is laid
  /// out as the result is.
  const float *bias = nullptr, *addend = nullptr;
};

void multiply(const Product &product);

void runMatmul(const program::Matmul &matmul, std::byte *arena);
void runGroupedMatmul(const program::GroupedMatmul &matmul, std::byte *arena);

inline float *floatsAt(std::byte *arena, program::Address address) {
  return reinterpret_cast<float *>(arena + address);
}

} // namespace acc::runtime::cpu
