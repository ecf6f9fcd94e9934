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
  // Aligned lines reach other kernels than odd ones. A fault in those that the program does not use
  // must not cost it its tensor cores.
  bool isAligned = op.fp8 || (op.lhs.leading % 8 == 0 && op.rhs.leading % 8 == 0 && op.n % 8 == 0);
  Matmul small = op;
  small.batch = op.batch > 1 ? 3 : 1;
  std::tie(small.m, small.n, small.k) =
      isAligned ? std::tuple(80, 48, 144) : std::tuple(67, 37, 131);
  layOut(small.lhs, small.m, small.k, isAligned ? 16 : 3);
  layOut(small.rhs, small.k, small.n, isAligned ? 16 : 3);
  return {small};
}

Finding compare(Matmul op, Bench &bench) {
  auto place = [&](program::Address &address, int64_t count, DType type) {
    address = bench.add(bench.random(count), type);
    return bench.read(address, count, type);
  };
  int64_t count = op.batch * op.m * op.n;
  bool isInPlace = op.addend == op.result;
  Numbers lhs = place(op.lhs.address, op.batch * op.lhs.batchStride, op.operandType);
  Numbers rhs = place(op.rhs.address, op.batch * op.rhs.batchStride,
                      op.fp8 ? op.fp8->rhsType : op.operandType);
  Numbers bias = op.bias ? place(*op.bias, op.n, op.resultType) : Numbers(op.n);
  Numbers wanted = op.addend ? place(*op.addend, count, op.resultType) : Numbers(count);
  double scale = 1;
  if (op.fp8)
    for (program::Address *factor : {&op.fp8->lhsScale, &op.fp8->rhsScale})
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
