#include "cpu/Matmul.h"
#include "Fixtures.h"
#include "cpu/Threads.h"

#include <cmath>

namespace acc::test {
namespace {

using namespace program;
using namespace runtime;

enum class Addend : uint8_t { None, Separate, InPlace };

int64_t positionIn(const Matrices &matrices, int64_t index, int64_t row, int64_t column) {
  return index * matrices.batchStride +
         (matrices.transposed ? column * matrices.leading + row : row * matrices.leading + column);
}

void expectRightProduct(
    Matmul op, bool hasBias = false, Addend kind = Addend::None,
    const std::function<void(std::vector<float> &, std::vector<float> &)> &change = nullptr) {
  int64_t count = op.batch * op.m * op.n;
  std::vector<float> lhs = randomFloats(positionIn(op.lhs, op.batch, op.m, op.k), 1);
  std::vector<float> rhs = randomFloats(positionIn(op.rhs, op.batch, op.k, op.n), 2);
  if (change)
    change(lhs, rhs);
  std::vector<float> bias = randomFloats(op.n, 3);
  std::vector<float> addend = randomFloats(count, 4);
  std::vector<float> wanted(count);
  for (int64_t i = 0; i < count; ++i) {
    double sum = (hasBias ? bias[i % op.n] : 0) + (kind != Addend::None ? addend[i] : 0);
    for (int64_t k = 0, index = i / op.n / op.m; k < op.k; ++k)
      sum += lhs.at(positionIn(op.lhs, index, i / op.n % op.m, k)) *
             rhs.at(positionIn(op.rhs, index, k, i % op.n));
    wanted[i] = static_cast<float>(sum);
  }

  Arena arena;
  op.lhs.address = arena.add(lhs);
  op.rhs.address = arena.add(rhs);
  if (hasBias)
    op.bias = arena.add(bias);
  if (kind != Addend::None)
    op.addend = arena.add(addend);
  op.result = kind == Addend::InPlace ? *op.addend : arena.add(std::vector(count, NAN));
  cpu::useThreads(2);
  cpu::runMatmul(op, arena.data());
  EXPECT_THAT(arena.read(op.result, count),
              testing::Pointwise(testing::NanSensitiveFloatNear(
                                     1e-5F * std::max(1.0F, static_cast<float>(op.k) / 40)),
                                 wanted));
  if (kind == Addend::Separate)
    EXPECT_TRUE(arena.read(*op.addend, count) == addend);
}

TEST(Matmul, TakesEveryLayout) {
  for (auto [m, n, k] :
       {std::array{5, 7, 9}, {1, 7, 9}, {5, 1, 9}, {5, 7, 1}, {1, 1, 1}, {5, 7, 0}})
    for (int64_t leading : {0, 1, 11})
      for (int flips = 0; flips < 4; ++flips)
        expectRightProduct({.batch = 1 + flips,
                            .m = m,
                            .n = n,
                            .k = k,
                            .lhs = {0, flips % 2 == 1, leading, 200},
                            .rhs = {0, flips / 2 == 1, leading, 0}});
}

TEST(Matmul, AddsABiasAndAnAddend) {
  for (auto [batch, m, n, k] : {std::array<int64_t, 4>{1, 13, 37, 9},
                                {3, 5, 7, 9},
                                {1, 1, 1, 1},
                                {2, 5, 7, 0},
                                {2, 33, 35, 40}})
    for (bool hasBias : {false, true})
      for (Addend addend : {Addend::None, Addend::Separate, Addend::InPlace})
        expectRightProduct({.batch = batch,
                            .m = m,
                            .n = n,
                            .k = k,
                            .lhs = {0, false, k, m * k},
                            .rhs = {0, false, n, k * n}},
                           hasBias, addend);
}

TEST(Matmul, OfFewRowsAndALargeMatrix) {
  for (int64_t m : {1, 6, 16})
    for (int flips = 0; flips < 4; ++flips)
      expectRightProduct({.m = m,
                          .n = 283,
                          .k = 232,
                          .lhs = {0, flips % 2 == 1, 300},
                          .rhs = {0, flips / 2 == 1, 290}},
                         /*hasBias=*/m == 6, m == 16 ? Addend::InPlace : Addend::None);
}

TEST(Matmul, SkipsRowsOfZerosButNoNan) {
  constexpr int64_t size = 80;
  for (bool sumsRows : {false, true})
    for (float last : {0.0F, 1.0F, INFINITY, NAN})
      for (Addend addend : {Addend::None, Addend::Separate, Addend::InPlace})
        expectRightProduct(
            {.m = size, .n = size, .k = size, .lhs = {0, sumsRows, size}, .rhs = {0, false, size}},
            /*hasBias=*/true, addend, [&](auto &lhs, auto &rhs) {
              for (int64_t row = 0; row < size; row += 2)
                for (std::vector<float> *operand : {&lhs, &rhs})
                  std::fill_n(&(*operand)[row * size], size, 0);
              rhs[3 * size - 1] = last;
              lhs[5 * size - 1] = last;
            });
}

TEST(Matmul, SkipsRowsOfZerosInEachPanel) {
  constexpr int64_t m = 48;
  for (auto [n, k] : {std::pair<int64_t, int64_t>(4100, 24), {24, 4100}})
    for (bool transposed : {false, true})
      for (Addend addend : {Addend::None, Addend::Separate, Addend::InPlace})
        expectRightProduct({.m = m,
                            .n = n,
                            .k = k,
                            .lhs = {0, false, k},
                            .rhs = {0, transposed, transposed ? k : n}},
                           /*hasBias=*/true, addend,
                           [&](auto &lhs, auto &) { std::fill_n(&lhs[k], 30 * k, 0); });
}

TEST(Matmul, SkipsTermsOfZerosInEachPanel) {
  constexpr int64_t m = 4100, n = 40, k = 16;
  for (Addend addend : {Addend::None, Addend::Separate, Addend::InPlace})
    expectRightProduct({.m = m, .n = n, .k = k, .lhs = {0, true, m}, .rhs = {0, false, n}},
                       /*hasBias=*/true, addend,
                       [&](auto &lhs, auto &) { std::fill_n(&lhs[m], 10 * m, 0); });
}

} // namespace
} // namespace acc::test
