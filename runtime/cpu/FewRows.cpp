#include "cpu/FewRows.h"

#include "cpu/Threads.h"
#include "cpu/Vectorised.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace acc::runtime::cpu {
namespace {

constexpr int64_t lanes = 8;
using Vector [[gnu::vector_size(lanes * sizeof(float))]] = float;

/// A tile's sums take 8 of AVX2's 16 registers.
constexpr int64_t tileRows = 4, tileColumns = 2;
using Tile = std::array<std::array<Vector, tileColumns>, tileRows>;

constexpr int64_t mostRows = 16;
/// What a task takes of the result's columns.
constexpr int64_t taskColumns = 128;

/// `lhs` is dense and scaled, with rows of zeros up to a whole tile.
struct Task {
  const Product &product;
  const float *lhs;
  int64_t first, last;

  float &result(int64_t row, int64_t column) const {
    return product.result[row * product.resultLeading + column];
  }
};

/// Each column of the matrix is contiguous, as in a weight of `nn.Linear`.
ACC_CLONED void addDotProducts(const Task &task) {
  const Product &product = task.product;
  int64_t k = product.k;
  for (int64_t column = task.first; column < task.last; column += tileColumns) {
    std::array<const float *, tileColumns> columns{};
    for (int64_t j = 0; j < tileColumns; ++j)
      columns[j] = product.rhs.data + std::min(column + j, task.last - 1) * product.rhs.leading;
    for (int64_t row = 0; row < product.m; row += tileRows) {
      Tile sums{};
      for (int64_t term = 0; term < k; term += lanes) {
        for (int64_t j = 0; j < tileColumns; ++j) {
          Vector weights, values;
          std::memcpy(&weights, columns[j] + term, sizeof weights);
          __builtin_prefetch(columns[j] + term + tileColumns * product.rhs.leading);
          for (int64_t i = 0; i < tileRows; ++i) {
            std::memcpy(&values, task.lhs + (row + i) * k + term, sizeof values);
            sums[i][j] += values * weights;
          }
        }
      }
      for (int64_t i = 0; i < tileRows; ++i) {
        for (int64_t j = 0; j < tileColumns; ++j) {
          Vector x = sums[i][j];
          float total = ((x[0] + x[4]) + (x[2] + x[6])) + ((x[1] + x[5]) + (x[3] + x[7]));
          if (row + i < product.m && column + j < task.last)
            task.result(row + i, column + j) += total;
        }
      }
    }
  }
}

/// Each row of the matrix is contiguous. A few are read side by side.
ACC_CLONED void addMultiplesOfRows(const Task &task) {
  const Product &product = task.product;
  for (int64_t term = 0; term < product.k; term += lanes) {
    const float *rows = product.rhs.data + term * product.rhs.leading;
    int64_t leading = product.rhs.leading;
    for (int64_t row = 0; row < product.m; ++row) {
      std::array<float, lanes> factors{};
      std::copy_n(task.lhs + row * product.k + term, lanes, factors.begin());
      float *result = &task.result(row, 0);
#pragma omp simd
      for (int64_t column = task.first; column < task.last; ++column) {
        float sum = result[column];
        for (int64_t line = 0; line < lanes; ++line)
          sum += factors[line] * rows[line * leading + column];
        result[column] = sum;
      }
    }
  }
}

} // namespace

bool hasFewRows(const Product &product) {
  // A smaller matrix stays in the cache, where its copy costs little.
  constexpr int64_t leastElements = 1 << 16;
  return product.m <= mostRows && product.k % lanes == 0 && product.n * product.k >= leastElements;
}

void addProductOfFewRows(const Product &product) {
  std::vector<float> lhs((product.m + tileRows - 1) / tileRows * tileRows * product.k);
  auto [rowStride, termStride] = product.lhs.transposed
                                     ? std::pair(int64_t{1}, product.lhs.leading)
                                     : std::pair(product.lhs.leading, int64_t{1});
  for (int64_t row = 0; row < product.m; ++row)
    for (int64_t term = 0; term < product.k; ++term)
      lhs[row * product.k + term] =
          product.scale * product.lhs.data[row * rowStride + term * termStride];
  int64_t blocks = (product.n + taskColumns - 1) / taskColumns;
  int64_t tasks = std::min<int64_t>(blocks, threadsAtHand());
  parallelFor(tasks, [&](int64_t number) {
    auto start = [&](int64_t which) {
      return std::min(product.n, blocks * which / tasks * taskColumns);
    };
    Task task{product, lhs.data(), start(number), start(number + 1)};
    product.rhs.transposed ? addDotProducts(task) : addMultiplesOfRows(task);
  });
}

} // namespace acc::runtime::cpu
