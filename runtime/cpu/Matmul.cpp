#include "cpu/Matmul.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"
#include "cpu/Threads.h"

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

void multiply(const Product &product) {
  auto [m, n, k, lhs, rhs, result, resultLeading, scale, accumulate] = product;
  if (m == 0 || n == 0 || k == 0) {
    for (int64_t row = 0; row < m && !accumulate; ++row)
      std::fill_n(result + row * resultLeading, n, 0.0F);
    return;
  }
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

/// Fills the result with what the product is added to.
static void startSums(const program::Matmul &matmul, std::byte *arena) {
  const float *bias = matmul.bias ? floatsAt(arena, *matmul.bias) : nullptr;
  const float *addend = matmul.addend ? floatsAt(arena, *matmul.addend) : nullptr;
  float *result = floatsAt(arena, matmul.result);
  if (!bias && addend == result)
    return;
  int64_t rows = matmul.batch * matmul.m;
  int64_t tasks = std::min<int64_t>(rows, threadCount());
  parallelFor(tasks, [&](int64_t task) {
    for (int64_t row = rows * task / tasks; row < rows * (task + 1) / tasks; ++row) {
      int64_t start = row * matmul.n;
      if (bias && addend)
        std::transform(bias, bias + matmul.n, addend + start, result + start, std::plus());
      else
        std::copy_n(bias ? bias : addend + start, matmul.n, result + start);
    }
  });
}

void runMatmul(const program::Matmul &matmul, std::byte *arena) {
  if (matmul.operandType != program::DType::F32 || matmul.resultType != program::DType::F32)
    throw RunError("the CPU multiplies float32 matrices only");
  bool accumulate = matmul.bias || matmul.addend;
  if (accumulate)
    startSums(matmul, arena);
  auto multiplyOne = [&](int64_t index) {
    auto operand = [&](const program::Matrices &matrices) -> Operand {
      return {floatsAt(arena, matrices.offset) + index * matrices.batchStride, matrices.leading,
              matrices.transposed};
    };
    multiply({matmul.m, matmul.n, matmul.k, operand(matmul.lhs), operand(matmul.rhs),
              floatsAt(arena, matmul.result) + index * matmul.m * matmul.n, matmul.n, 1,
              accumulate});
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

} // namespace acc::runtime::cpu
