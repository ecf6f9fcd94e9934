#include "cpu/Matmul.h"
#include "Fixtures.h"
#include "cpu/PackedProduct.h"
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

void expectRightProduct(Matmul op, bool hasBias = false, Addend kind = Addend::None) {
  int64_t count = op.batch * op.m * op.n;
  std::vector<float> lhs = randomFloats(positionIn(op.lhs, op.batch, op.m, op.k), 1);
  std::vector<float> rhs = randomFloats(positionIn(op.rhs, op.batch, op.k, op.n), 2);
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
  EXPECT_THAT(arena.read(op.result, count), testing::Pointwise(testing::FloatNear(1e-5F), wanted));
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

/// Small whole numbers, so that every order of summing gives the same result.
std::vector<float> wholeNumbers(int64_t count, uint64_t seed) {
  std::vector<float> values = randomFloats(count, seed);
  for (float &value : values)
    value = std::round(8 * value);
  return values;
}

/// It is tested wherever it can run, also where `multiply` would not choose it.
class PackedProduct : public testing::Test {
protected:
  void SetUp() override {
    if (!__builtin_cpu_supports("x86-64-v3"))
      GTEST_SKIP() << "this processor lacks AVX2";
  }
};

TEST_F(PackedProduct, IsExactAcrossTheEdgesOfTilesAndBlocks) {
  for (auto [m, n, k] : {std::array<int64_t, 3>{1, 1, 1},
                         {6, 16, 8},
                         {13, 35, 21},
                         {1041, 17, 9},
                         {7, 403, 381},
                         {14, 33, 811}}) {
    for (int flips = 0; flips < 4; ++flips) {
      Matrices left{0, flips % 2 == 1, (flips % 2 == 1 ? m : k) + 3};
      Matrices right{0, flips / 2 == 1, (flips / 2 == 1 ? k : n) + 1};
      std::vector<float> lhs = wholeNumbers(positionIn(left, 0, m - 1, k - 1) + 1, 1);
      std::vector<float> rhs = wholeNumbers(positionIn(right, 0, k - 1, n - 1) + 1, 2);
      std::vector<float> bias = wholeNumbers(n, 3);
      std::vector<float> result = wholeNumbers(m * (n + 2), 4);
      std::vector<float> wanted = result;
      bool inPlace = flips % 3 == 0;
      std::vector<float> addend = inPlace ? result : wholeNumbers(m * (n + 2), 5);
      for (int64_t i = 0; i < m * n; ++i) {
        float sum = 0;
        for (int64_t j = 0; j < k; ++j)
          sum += lhs[positionIn(left, 0, i / n, j)] * rhs[positionIn(right, 0, j, i % n)];
        int64_t place = i / n * (n + 2) + i % n;
        wanted[place] = sum / 2 + bias[i % n] + addend[place];
      }
      cpu::useThreads(1 + flips);
      cpu::multiplyPacked({m,
                           n,
                           k,
                           {lhs.data(), left.leading, left.transposed},
                           {rhs.data(), right.leading, right.transposed},
                           result.data(),
                           n + 2,
                           0.5F,
                           inPlace,
                           bias.data(),
                           addend.data()});
      EXPECT_TRUE(result == wanted) << m << 'x' << n << 'x' << k << ", layout " << flips;
    }
  }
}

TEST_F(PackedProduct, GivesTheSameBitsOnAnyCountOfThreads) {
  constexpr int64_t m = 67, n = 83, k = 901;
  std::vector<float> lhs = randomFloats(m * k, 1);
  std::vector<float> rhs = randomFloats(k * n, 2);
  auto resultOn = [&](int threads) {
    std::vector<float> result(m * n, NAN);
    cpu::useThreads(threads);
    cpu::multiplyPacked({m, n, k, {lhs.data(), k}, {rhs.data(), n}, result.data(), n});
    return result;
  };
  for (int threads : {2, 3, 4, 13})
    EXPECT_TRUE(resultOn(threads) == resultOn(1));
}

} // namespace
} // namespace acc::test
