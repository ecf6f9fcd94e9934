#include "cpu/Matmul.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"
#include "cpu/FewRows.h"
#include "cpu/Threads.h"
#include "cpu/ZeroRows.h"

#include <algorithm>
#include <dnnl.h>
#include <dnnl_debug.h>

namespace acc::runtime::cpu {

/// BLAS wants stored lines not to overlap, which a broadcast's do. Those are copied out to `spare`.
static Operand withSeparateLines(Operand operand, int64_t rows, int64_t columns,
                                 std::vector<float> &spare) {
  auto [lines, length] = operand.transposed ? std::pair(columns, rows) : std::pair(rows, columns);
  if (operand.leading >= length)
    return operand;
  spare.resize(lines * length);
  for (int64_t line = 0; line < lines; ++line)
    std::copy_n(operand.data + line * operand.leading, length, &spare[line * length]);
  return {spare.data(), length, operand.transposed};
}

/// Fills the result with what the product is added to.
static void startSums(const Product &product) {
  const float *addend = product.accumulate ? product.result : product.addend;
  if (!product.bias && addend == product.result)
    return;
  int64_t tasks = std::min<int64_t>(product.m, threadsAtHand());
  parallelFor(tasks, [&](int64_t task) {
    for (int64_t row = product.m * task / tasks; row < product.m * (task + 1) / tasks; ++row) {
      int64_t start = row * product.resultLeading;
      float *result = product.result + start;
      if (product.bias && addend)
        std::transform(product.bias, product.bias + product.n, addend + start, result, std::plus());
      else if (product.bias || addend)
        std::copy_n(product.bias ? product.bias : addend + start, product.n, result);
      else
        std::fill_n(result, product.n, 0.0F);
    }
  });
}

void multiply(const Product &product) {
  auto [m, n, k, lhs, rhs, result, resultLeading, scale, accumulate, bias, addend] = product;
  accumulate = accumulate || bias || addend || k == 0 || hasFewRows(product);
  if (accumulate)
    startSums(product);
  if (m == 0 || n == 0 || k == 0)
    return;
  if (hasFewRows(product))
    return addProductOfFewRows(product);
  std::vector<float> spareLhs;
  std::vector<float> spareRhs;
  lhs = withSeparateLines(lhs, m, k, spareLhs);
  rhs = withSeparateLines(rhs, k, n, spareRhs);
  dnnl_status_t status = dnnl_sgemm(lhs.transposed ? 'T' : 'N', rhs.transposed ? 'T' : 'N', m, n, k,
                                    scale, lhs.data, lhs.leading, rhs.data, rhs.leading,
                                    accumulate ? 1 : 0, result, m == 1 ? n : resultLeading);
  if (status != dnnl_success)
    throw RunError(text("oneDNN failed on a ", m, 'x', k, " by ", k, 'x', n,
                        " product: ", dnnl_status2str(status)));
}

void runMatmul(const program::Matmul &matmul, std::byte *arena) {
  if (matmul.operandType != program::DType::F32 || matmul.resultType != program::DType::F32)
    throw RunError("the CPU multiplies float32 matrices only");
  auto multiplyOne = [&](int64_t index) {
    auto operand = [&](const program::Matrices &matrices) -> Operand {
      return {floatsAt(arena, matrices.address) + index * matrices.batchStride, matrices.leading,
              matrices.transposed};
    };
    int64_t start = index * matmul.m * matmul.n;
    multiplySkippingZeros(
        {.m = matmul.m,
         .n = matmul.n,
         .k = matmul.k,
         .lhs = operand(matmul.lhs),
         .rhs = operand(matmul.rhs),
         .result = floatsAt(arena, matmul.result) + start,
         .resultLeading = matmul.n,
         .bias = matmul.bias ? floatsAt(arena, *matmul.bias) : nullptr,
         .addend = matmul.addend ? floatsAt(arena, *matmul.addend) + start : nullptr});
  };

  // A thread does best with whole matrices, unless a few large ones would leave others idle.
  constexpr int64_t largeProduct = 1 << 24;
  bool balanced = matmul.batch % threadCount() == 0 || matmul.batch >= 8 * threadCount();
  if (balanced || matmul.m * matmul.n * matmul.k < largeProduct) {
    parallelFor(matmul.batch, multiplyOne);
    return;
  }
  for (int64_t index = 0; index < matmul.batch; ++index)
    multiplyOne(index);
}

void runGroupedMatmul(const program::GroupedMatmul &matmul, std::byte *arena) {
  if (matmul.operandType != program::DType::F32 || matmul.resultType != program::DType::F32)
    throw RunError("the CPU multiplies float32 matrices only");
  const auto *starts = reinterpret_cast<const int32_t *>(arena + matmul.starts);
  auto rowsOf = [&](int64_t group) {
    return (group + 1 < matmul.groups ? starts[group + 1] : matmul.rows) - starts[group];
  };
  auto multiplyOne = [&, k = matmul.k, n = matmul.n](int64_t group) {
    Operand lhs{floatsAt(arena, matmul.lhs) + starts[group] * k, k};
    float *rhs = floatsAt(arena, matmul.rhs);
    float *result = floatsAt(arena, matmul.result);
    if (matmul.sumsRows)
      multiply({k,
                n,
                rowsOf(group),
                lhs.transpose(),
                {rhs + starts[group] * n, n},
                result + group * k * n,
                n});
    else if (rowsOf(group) > 0)
      multiply({rowsOf(group),
                n,
                k,
                lhs,
                {rhs + group * k * n, matmul.transposed ? k : n, matmul.transposed},
                result + starts[group] * n,
                n});
  };

  // A group that would keep one thread busy for long gets all of them.
  std::vector<int64_t> small;
  for (int64_t group = 0; group < matmul.groups; ++group)
    if (2 * threadCount() * rowsOf(group) > matmul.rows - starts[0])
      multiplyOne(group);
    else
      small.push_back(group);
  parallelFor(std::ssize(small), [&](int64_t task) { multiplyOne(small[task]); });
}

} // namespace acc::runtime::cpu
