#include "cpu/Attention.h"
#include "Fixtures.h"
#include "acc/Program/Random.h"
#include "acc/Program/Workspaces.h"
#include "cpu/Softmax.h"
#include "cpu/Threads.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

namespace acc::test {
namespace {

using namespace runtime::cpu;
using program::Attention;
using program::Strided;

/// The output, and the gradients of q, k and v.
using Results = std::array<std::vector<float>, 4>;

/// Random operands with gaps between their rows, as when they are slices of one projection.
class Problem {
public:
  explicit Problem(Attention shape, const std::vector<float> &bias = {}) : op(std::move(shape)) {
    op.scale = 0.7F;
    for (Strided *tensor : {&op.q, &op.output, &gradient.output})
      *tensor = strided(op.queries, op.heads);
    for (Strided *tensor : {&op.k, &op.v})
      *tensor = strided(op.keys, op.keyHeads);
    if (!bias.empty())
      op.bias = Strided{arena.add(bias), {0, 0, op.keys, 1}};
    op.dropoutKeys = arena.add(randomFloats(2 * op.batch * op.heads, 99));
    gradient.q = arena.add(std::vector(querySize(), NAN));
    gradient.k = arena.add(std::vector(keySize(), NAN));
    gradient.v = arena.add(std::vector(keySize(), NAN));
  }

  Results run(int threads, int64_t scoreBytes = program::mostScoreBytes) {
    useThreads(threads);
    Attention backward = op;
    backward.gradient = gradient;
    for (const Attention &pass : {op, backward})
      for (const Attention &piece : program::splitAttention(pass, scoreBytes))
        runAttention(piece, arena.data());

    std::vector<float> output;
    for (int64_t i = 0; i < op.batch * op.queries * op.heads; ++i) {
      const float *row =
          at(op.output, i / op.heads / op.queries, i / op.heads % op.queries, i % op.heads);
      output.insert(output.end(), row, row + op.width);
    }
    return {output, arena.read(gradient.q, querySize()), arena.read(gradient.k, keySize()),
            arena.read(gradient.v, keySize())};
  }

  size_t countPieces(int64_t scoreBytes) const {
    return program::splitAttention(op, scoreBytes).size();
  }

  /// By the definition, a query at a time.
  Results reference() {
    Results results{std::vector<float>(querySize()), std::vector<float>(querySize()),
                    std::vector<float>(keySize()), std::vector<float>(keySize())};
    for (int64_t b = 0; b < op.batch; ++b)
      for (int64_t h = 0; h < op.heads; ++h)
        for (int64_t i = 0; i < op.queries; ++i)
          addQuery(b, h, i, results);
    return results;
  }

private:
  int64_t querySize() const { return op.batch * op.queries * op.heads * op.width; }
  int64_t keySize() const { return op.batch * op.keys * op.keyHeads * op.width; }

  Strided strided(int64_t length, int64_t heads) {
    int64_t row = heads * op.width + 3;
    return {arena.add(randomFloats(op.batch * length * row, arena.size())),
            {length * row, row, op.width, 1}};
  }

  const float *at(const Strided &tensor, int64_t a, int64_t b, int64_t c) {
    return reinterpret_cast<float *>(arena.data() + tensor.address) + a * tensor.strides[0] +
           b * tensor.strides[1] + c * tensor.strides[2];
  }

  double dot(const float *a, const float *b) const {
    double sum = 0;
    for (int64_t w = 0; w < op.width; ++w)
      sum += double{a[w]} * b[w];
    return sum;
  }

  void addQuery(int64_t b, int64_t h, int64_t i, Results &results) {
    int64_t kh = h / (op.heads / op.keyHeads);
    int64_t keys = op.causal ? i + 1 : op.keys;
    const float *q = at(op.q, b, i, h);
    const float *slope = at(gradient.output, b, i, h);
    uint64_t key = arena.read<uint64_t>(op.dropoutKeys, op.batch * op.heads)[b * op.heads + h];

    std::vector<double> p(keys);
    for (int64_t j = 0; j < keys; ++j)
      p[j] = op.scale * dot(q, at(op.k, b, j, kh)) + (op.bias ? at(*op.bias, b, h, i)[j] : 0);
    double largest = std::ranges::max(p);
    if (std::isinf(largest))
      return;
    double sum = 0;
    for (double &score : p)
      sum += score = std::exp(score - largest);

    std::vector<double> kept(keys);
    double mean = 0;
    for (int64_t j = 0; j < keys; ++j) {
      p[j] /= sum;
      kept[j] = program::uniform(key, i * program::countersPerQuery + j) < op.dropout
                    ? 0
                    : p[j] / (1 - op.dropout);
      mean += kept[j] * dot(slope, at(op.v, b, j, kh));
    }
    int64_t query = ((b * op.queries + i) * op.heads + h) * op.width;
    for (int64_t j = 0; j < keys; ++j) {
      const float *k = at(op.k, b, j, kh);
      const float *v = at(op.v, b, j, kh);
      double scoreSlope = op.scale * (kept[j] * dot(slope, v) - p[j] * mean);
      int64_t row = ((b * op.keys + j) * op.keyHeads + kh) * op.width;
      for (int64_t w = 0; w < op.width; ++w) {
        results[0][query + w] += kept[j] * v[w];
        results[1][query + w] += scoreSlope * k[w];
        results[2][row + w] += scoreSlope * q[w];
        results[3][row + w] += kept[j] * slope[w];
      }
    }
  }

  Arena arena;
  Attention op;
  Attention::Gradient gradient;
};

void expectRight(Problem problem) {
  Results wanted = problem.reference();
  Results got = problem.run(1);
  for (size_t i = 0; i < got.size(); ++i)
    EXPECT_THAT(got.at(i), testing::Pointwise(testing::FloatNear(2e-5F), wanted.at(i))) << i;
  EXPECT_TRUE(problem.run(3) == got);
}

TEST(Attention, OfOneQueryAndOneKey) { expectRight(Problem({})); }

TEST(Attention, AcrossUnequalLengths) { expectRight(Problem({2, 2, 2, 70, 37, 5})); }

TEST(Attention, CausalWithGroupedHeads) {
  expectRight(Problem({.batch = 2,
                       .heads = 4,
                       .keyHeads = 2,
                       .queries = 131,
                       .keys = 131,
                       .width = 8,
                       .causal = true}));
}

TEST(Attention, WithDropout) {
  expectRight(Problem({.batch = 2,
                       .heads = 2,
                       .queries = 70,
                       .keys = 70,
                       .width = 4,
                       .causal = true,
                       .dropout = 0.3F}));
}

TEST(Attention, WithRowsThatAreWhollyMasked) {
  std::vector<float> bias = randomFloats(4 * 20, 5);
  std::fill_n(&bias[0], 20, -INFINITY);
  std::fill_n(&bias[20], 20, -FLT_MAX);
  std::fill_n(&bias[40], 7, -INFINITY);
  std::fill_n(&bias[60], 7, -FLT_MAX);
  expectRight(Problem({2, 2, 1, 4, 20, 4}, bias));
}

TEST(Attention, WithPaddingAfterItsQueriesAndKeys) {
  constexpr int64_t length = 140;
  for (auto [queries, keys] : {std::pair(70, 70), {64, 9}, {5, 100}}) {
    std::vector<float> bias(length * length, -INFINITY);
    for (int64_t query = 0; query < queries; ++query)
      std::fill_n(&bias[query * length], keys - query % 3, 0.5F);
    for (bool causal : {false, true})
      expectRight(Problem({.heads = 2,
                           .queries = length,
                           .keys = length,
                           .width = 4,
                           .causal = causal,
                           .dropout = 0.2F},
                          bias));
  }
}

TEST(Attention, InPiecesIsTheSame) {
  constexpr int64_t ofKeyHead = int64_t{2} * 2 * 128 * 128;
  Attention shape{
      .batch = 3, .heads = 6, .keyHeads = 3, .queries = 8, .keys = 16, .width = 4, .dropout = 0.3F};
  Results whole = Problem(shape).run(1);
  for (auto [keyHeads, pieces] : {std::pair{0, 9}, {2, 6}, {3, 3}, {8, 2}, {9, 1}}) {
    EXPECT_EQ(Problem(shape).countPieces(keyHeads * ofKeyHead), pieces);
    EXPECT_TRUE(Problem(shape).run(1, keyHeads * ofKeyHead) == whole) << keyHeads;
  }
}

TEST(Attention, APieceFindsItsStatisticsAndBias) {
  Strided dense{0, {256, 32, 8, 1}};
  Attention whole{2, 4, 2, 8, 8, 8, program::DType::BF16, 1, false, dense, dense, dense, dense};
  whole.bias = Strided{0, {256, 64, 8, 1}};
  Attention last = program::splitAttention(whole, 0).back();
  EXPECT_EQ(last.statistics, (4 + 2) * 8 * 4);
  EXPECT_EQ(last.bias->address, (256 + 2 * 64) * 2);
}

TEST(Softmax, IsAccurateOverItsRange) {
  for (int step = 0; step < 6000; ++step) {
    float x = -0.01F * static_cast<float>(step);
    std::array row{0.0F, x};
    softmaxRow(row.data(), nullptr, 2);
    ASSERT_NEAR(row[1] * (1 + std::exp(-double{x})), 1, 4e-7) << x;
  }
}

TEST(Softmax, NeverHidesANan) {
  for (float others : {0.0F, -INFINITY, NAN}) {
    std::vector<float> row(40, others);
    row[17] = NAN;
    softmaxRow(row.data(), nullptr, 40);
    EXPECT_THAT(row, testing::Each(testing::IsNan()));
  }
}

} // namespace
} // namespace acc::test
