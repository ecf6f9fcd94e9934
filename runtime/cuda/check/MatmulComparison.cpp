#include "acc/Program/Workspaces.h"
#include "check/Comparisons.h"

namespace acc::runtime::cuda {

using program::DType;
using program::Matmul;

/// With gaps between the lines, as when the matrices are parts of wider ones.
static void layOut(program::Matrices &matrices, int64_t rows, int64_t columns, int64_t gap) {
  matrices.leading = (matrices.transposed ? rows : columns) + gap;
  matrices.batchStride = matrices.leading * (matrices.transposed ? columns : rows);
}

std::vector<Matmul> smallVersionsOf(const Matmul &op) {
  auto sized = [&](int64_t m, int64_t n, int64_t k, int64_t gap) {
    Matmul small = op;
    small.batch = op.batch > 1 ? 3 : 1;
    std::tie(small.m, small.n, small.k) = std::tuple(m, n, k);
    layOut(small.lhs, m, k, gap);
    layOut(small.rhs, k, n, gap);
    return small;
  };
  // Aligned sizes reach the tensor cores' kernels, and fp8 has no others.
  std::vector versions{sized(80, 48, 144, 16)};
  if (!op.fp8)
    versions.push_back(sized(67, 37, 131, 3));
  return versions;
}

Finding compare(Matmul op, Bench &bench) {
  auto place = [&](program::Offset &offset, int64_t count, DType type) {
    offset = bench.add(bench.random(count), type);
    return bench.read(offset, count, type);
  };
  int64_t count = op.batch * op.m * op.n;
  bool isInPlace = op.addend == op.result;
  Numbers lhs = place(op.lhs.offset, op.batch * op.lhs.batchStride, op.operandType);
  Numbers rhs = place(op.rhs.offset, op.batch * op.rhs.batchStride,
                      op.fp8 ? op.fp8->rhsType : op.operandType);
  Numbers bias = op.bias ? place(*op.bias, op.n, op.resultType) : Numbers(op.n);
  Numbers wanted = op.addend ? place(*op.addend, count, op.resultType) : Numbers(count);
  double scale = 1;
  if (op.fp8)
    for (program::Offset *factor : {&op.fp8->lhsScale, &op.fp8->rhsScale})
      scale *= place(*factor, 1, DType::F32)[0];
  op.result = isInPlace ? *op.addend : bench.addResult(count, op.resultType);
  bench.call(op, program::leastWorkspaceBytes);

  auto indexOf = [](const program::Matrices &of, int64_t matrix, int64_t row, int64_t column) {
    return matrix * of.batchStride +
           (of.transposed ? column * of.leading + row : row * of.leading + column);
  };
  for (int64_t index = 0; index < count; ++index) {
    int64_t matrix = index / op.n / op.m;
    int64_t row = index / op.n % op.m;
    int64_t column = index % op.n;
    wanted[index] += bias[column];
    for (int64_t term = 0; term < op.k; ++term)
      wanted[index] += scale * lhs[indexOf(op.lhs, matrix, row, term)] *
                       rhs[indexOf(op.rhs, matrix, term, column)];
  }
  // Tensor cores truncate as they sum, and those for fp8 keep only 14 bits.
  double ofSum = op.fp8 ? 4e-3 : op.operandType == DType::F32 ? 0 : 2e-4;
  return compareNumbers(bench.read(op.result, count, op.resultType), wanted,
                        toleranceOf(op.resultType) + ofSum, "the product");
}

} // namespace acc::runtime::cuda
