#include "cpu/ZeroRows.h"

#include "cpu/Threads.h"

#include <algorithm>
#include <cmath>

namespace acc::runtime::cpu {
namespace {

using Rows = std::vector<int64_t>;

/// Copying a row takes about as long as multiplying it by this many columns.
constexpr int64_t columnsForACopy = 16;
/// Rows are copied this many columns at a time: no plan counts the copies, and a vocabulary's would
/// be large.
constexpr int64_t panelWidth = 4096;

/// A row that holds anything usually shows it in its first element.
bool isZero(const Operand &operand, int64_t row, int64_t length) {
  const float *first = operand.data + row * operand.leading;
  constexpr int64_t stretch = 64;
  for (int64_t start = 0; start < length && first[start] == 0; start += stretch) {
    int others = 0;
#pragma omp simd reduction(| : others)
    for (int64_t column = start; column < std::min(length, start + stretch); ++column)
      others |= static_cast<int>(first[column] != 0);
    if (others != 0 || start + stretch >= length)
      return others == 0;
  }
  return false;
}

bool isFinite(const Operand &operand, int64_t row, int64_t length) {
  const float *first = operand.data + row * operand.leading;
  int others = 0;
#pragma omp simd reduction(| : others)
  for (int64_t column = 0; column < length; ++column)
    others |= static_cast<int>(!(std::abs(first[column]) < INFINITY));
  return others == 0;
}

bool isWorthPacking(int64_t kept, int64_t all, int64_t columns) {
  return (all - kept) * columns > kept * columnsForACopy;
}

void forEachRow(int64_t count, const auto &visit) {
  int64_t tasks = std::min<int64_t>(count, threadsAtHand());
  parallelFor(tasks, [&](int64_t task) {
    for (int64_t row = count * task / tasks; row < count * (task + 1) / tasks; ++row)
      visit(row);
  });
}

float *roomFor(std::vector<float> &memory, int64_t count) {
  memory.resize(std::max<size_t>(memory.size(), count));
  return memory.data();
}

Operand packed(const Operand &operand, const Rows &rows, int64_t length,
               std::vector<float> &memory) {
  float *dense = roomFor(memory, std::ssize(rows) * length);
  forEachRow(std::ssize(rows), [&](int64_t row) {
    std::copy_n(operand.data + rows[row] * operand.leading, length, dense + row * length);
  });
  return {dense, length, operand.transposed};
}

/// The `kept` rows of the product and its bias, in `width` columns from `first` on.
const float *panelOfResults(const Product &product, const Rows &kept, int64_t first,
                            int64_t width) {
  thread_local std::vector<float> lhs, results;
  float *dense = roomFor(results, std::ssize(kept) * width);
  for (int64_t term = 0; term < product.k; term += panelWidth) {
    int64_t terms = std::min(panelWidth, product.k - term);
    multiply({.m = std::ssize(kept),
              .n = width,
              .k = terms,
              .lhs = packed(product.lhs.from(0, term), kept, terms, lhs),
              .rhs = product.rhs.from(term, first),
              .result = dense,
              .resultLeading = width,
              .scale = product.scale,
              .accumulate = term > 0,
              .bias = product.bias && term == 0 ? product.bias + first : nullptr});
  }
  return dense;
}

/// One row of zeros stays, and gives the results of all.
bool skipRowsOfResult(const Product &product) {
  Rows kept;
  Rows places(product.m);
  int64_t placeOfZeros = -1;
  for (int64_t row = 0; row < product.m; ++row) {
    bool holdsZeros = isZero(product.lhs, row, product.k);
    places[row] = holdsZeros && placeOfZeros >= 0 ? placeOfZeros : std::ssize(kept);
    if (places[row] == std::ssize(kept))
      kept.push_back(row);
    if (holdsZeros)
      placeOfZeros = places[row];
  }
  if (!isWorthPacking(std::ssize(kept), product.m, std::min(product.n, product.k)))
    return false;
  const float *addend = product.accumulate ? product.result : product.addend;
  for (int64_t first = 0; first < product.n; first += panelWidth) {
    int64_t width = std::min(panelWidth, product.n - first);
    const float *dense = panelOfResults(product, kept, first, width);
    forEachRow(product.m, [&](int64_t row) {
      const float *from = dense + places[row] * width;
      int64_t start = row * product.resultLeading + first;
      if (addend)
        std::transform(from, from + width, addend + start, product.result + start, std::plus());
      else
        std::copy_n(from, width, product.result + start);
    });
  }
  return true;
}

/// As in a weight's gradient. The other factor must be finite, since zero times infinity is NaN.
bool skipTermsOfSum(Product product) {
  Rows kept;
  for (int64_t row = 0; row < product.k; ++row)
    if (!(isZero(product.lhs, row, product.m) && isFinite(product.rhs, row, product.n)) &&
        !(isZero(product.rhs, row, product.n) && isFinite(product.lhs, row, product.m)))
      kept.push_back(row);
  if (!isWorthPacking(std::ssize(kept), product.k, std::min(product.m, product.n)))
    return false;
  thread_local std::vector<float> lhs, rhs;
  product.k = std::ssize(kept);
  product.rhs = packed(product.rhs, kept, product.n, rhs);
  for (int64_t first = 0; first < product.m; first += panelWidth) {
    Product panel = product;
    panel.m = std::min(panelWidth, product.m - first);
    panel.lhs = packed(product.lhs.from(first, 0), kept, panel.m, lhs);
    panel.result += first * product.resultLeading;
    if (panel.addend)
      panel.addend += first * product.resultLeading;
    multiply(panel);
  }
  return true;
}

} // namespace

void multiplySkippingZeros(const Product &product) {
  bool isLarge = std::min({product.m, product.n, product.k}) >= columnsForACopy;
  if (!isLarge || !(product.lhs.transposed ? !product.rhs.transposed && skipTermsOfSum(product)
                                           : skipRowsOfResult(product)))
    multiply(product);
}

} // namespace acc::runtime::cpu
