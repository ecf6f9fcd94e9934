#include "Comparisons.h"

#include "acc/Program/Workspaces.h"

#include <cmath>

namespace acc::runtime::cuda {

using program::GroupedMatmul;

/// Idle rows, an empty group, a single row, and groups that end within tiles.
static const Numbers starts{19, 19, 150, 151, 290};

std::vector<GroupedMatmul> smallVersionsOf(const GroupedMatmul &op) {
  GroupedMatmul small = op;
  std::tie(small.groups, small.rows, small.k, small.n) =
      std::tuple(std::ssize(starts), 333, 80, 48);
  return {small};
}

Finding compare(GroupedMatmul op, Bench &bench) {
  auto idle = static_cast<int64_t>(starts.front());
  auto place = [&](program::Address &address, int64_t count, int64_t unread) {
    Numbers numbers = bench.random(count);
    std::fill_n(numbers.begin(), unread, NAN);
    address = bench.add(numbers, op.operandType);
    return bench.read(address, count, op.operandType);
  };
  Numbers lhs = place(op.lhs, op.rows * op.k, idle * op.k);
  Numbers rhs = place(op.rhs, op.rhsCount(), op.sumsRows ? idle * op.n : 0);
  op.starts = bench.add(starts, program::DType::I32);
  op.result = bench.addResult(op.resultCount(), op.resultType);
  bench.call(op, program::leastWorkspaceBytes);

  Numbers wanted(op.resultCount());
  for (int64_t row = idle; row < op.rows; ++row) {
    int64_t group = std::ranges::upper_bound(starts, row) - starts.begin() - 1;
    for (int64_t i = 0; i < op.k; ++i)
      for (int64_t j = 0; j < op.n; ++j) {
        int64_t inMatrix = group * op.k * op.n + (op.transposed ? j * op.k + i : i * op.n + j);
        int64_t inRow = row * op.n + j;
        wanted[op.sumsRows ? inMatrix : inRow] +=
            lhs[row * op.k + i] * rhs[op.sumsRows ? inRow : inMatrix];
      }
  }
  Numbers got = bench.read(op.result, op.resultCount(), op.resultType);
  std::fill_n(got.begin(), op.sumsRows ? 0 : idle * op.n, 0);
  // Tensor cores truncate as they sum.
  return compareNumbers(got, wanted, toleranceOf(op.resultType) + 2e-4, "the product");
}

} // namespace acc::runtime::cuda
