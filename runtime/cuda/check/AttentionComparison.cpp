#include "acc/Program/Isolation.h"
#include "acc/Program/Workspaces.h"
#include "acc/Support/Arithmetic.h"
#include "acc/Support/Text.h"
#include "check/Comparisons.h"

#include <cmath>
#include <numeric>

namespace acc::runtime::cuda {
namespace {

using program::Address;
using program::Attention;
using program::DType;
using program::Shape;

int64_t indexOf(const Shape &strides, int64_t a, int64_t b, int64_t c, int64_t d) {
  return a * strides[0] + b * strides[1] + c * strides[2] + d;
}

/// Values of v, for `rows` rows, that make element i of a result the weight of key `first` + i.
Numbers revealingValues(const Attention &op, int64_t rows, int64_t first) {
  const Shape &strides = op.v.strides;
  Numbers values(indexOf(strides, rows - 1, op.keys - 1, op.keyHeads - 1, op.width));
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t head = 0; head < op.keyHeads; ++head)
      for (int64_t key = first; key < std::min(op.keys, first + op.width); ++key)
        values[indexOf(strides, row, key, head, key - first)] = 1;
  return values;
}

/// Visits the weights that such values reveal.
void forEachWeight(
    const Attention &op, int64_t rows, int64_t first, const Numbers &output,
    const std::function<void(int64_t head, int64_t query, int64_t key, bool isKept)> &visit) {
  for (int64_t head = 0; head < rows * op.heads; ++head)
    for (int64_t query = 0; query < op.queries; ++query)
      for (int64_t key = first; key < std::min(op.causal ? query + 1 : op.keys, first + op.width);
           ++key)
        visit(head, query, key,
              output[indexOf(op.output.strides, head / op.heads, query, head % op.heads,
                             key - first)] != 0);
}

/// A small version, whose tensors are dense. Heads are counted through all rows.
class Comparison {
public:
  Comparison(Attention small, Bench &bench)
      : op(std::move(small)), bench(bench), queryCount(op.batch * op.queries * op.heads * op.width),
        keyCount(op.batch * op.keys * op.keyHeads * op.width),
        scoreCount(op.batch * op.heads * op.queries * op.keys) {
    op.q.address = bench.add(Numbers(queryCount), op.type);
    op.k.address = bench.add(Numbers(keyCount), op.type);
    op.v.address = bench.add(Numbers(keyCount), op.type);
    op.output.address = bench.addResult(queryCount, op.type);
    op.statistics = bench.addResult(op.batch * op.heads * op.queries, DType::F32);
    op.dropoutKeys = bench.add(Numbers(op.batch * op.heads, 1234), DType::I64);
    if (op.bias)
      op.bias->address = bench.add(Numbers(scoreCount), op.type);
    if (op.limits)
      addLimits();
  }

  Finding run() {
    if (op.dropout > 0)
      revealMask();
    fillOperands();
    runForward();
    if (op.gradient) {
      op.gradient = {{bench.add(slope, op.type), op.output.strides},
                     bench.addResult(queryCount, op.type),
                     bench.addResult(keyCount, op.type),
                     bench.addResult(keyCount, op.type)};
      bench.call(op, program::attentionWorkspaceBytes(op));
    }
    for (int64_t head = 0; head < op.batch * op.heads; ++head)
      for (int64_t query = 0; query < op.queries; ++query)
        define(head, query);

    Finding finding = judge(op.output.address, output, "the result");
    if (op.gradient)
      for (auto [address, wanted, what] : {std::tuple(op.gradient->q, &dq, "q's gradient"),
                                           {op.gradient->k, &dk, "k's gradient"},
                                           {op.gradient->v, &dv, "v's gradient"}})
        finding = finding ? finding : judge(address, *wanted, what);
    return finding;
  }

private:
  // Windows over keys of which every fifth is hidden.
  static int64_t rankOf(int64_t key) { return key % 5 == 4 ? 0 : key + 1; }
  int64_t firstOf(int64_t query) const {
    return std::max<int64_t>(std::min(query, op.keys) - 20, 1);
  }
  int64_t lastOf(int64_t query) const { return query + (op.causal ? 1 : 5); }

  bool sees(int64_t query, int64_t key) const {
    return !op.limits || (firstOf(query) <= rankOf(key) && rankOf(key) <= lastOf(query));
  }

  void addLimits() {
    auto add = [&](int64_t length, auto limitOf) {
      Numbers numbers;
      for (int64_t index = 0; index < op.batch * length; ++index)
        numbers.push_back(static_cast<double>(limitOf(index % length)));
      return bench.add(numbers, DType::I32);
    };
    op.limits = {add(op.queries, [&](int64_t query) { return firstOf(query); }),
                 add(op.queries, [&](int64_t query) { return lastOf(query); }),
                 add(op.keys, rankOf)};
  }

  void runForward() {
    Attention forward = op;
    forward.gradient.reset();
    bench.call(forward, program::attentionWorkspaceBytes(forward));
  }

  /// cuDNN draws its own mask, and the backward pass must draw the same.
  void revealMask() {
    for (int64_t first = 0; first < op.keys; first += op.width) {
      bench.write(op.v.address, revealingValues(op, op.batch, first), op.type);
      runForward();
      forEachWeight(op, op.batch, first, bench.read(op.output.address, queryCount, op.type),
                    [&](int64_t head, int64_t query, int64_t key, bool isKept) {
                      kept[(head * op.queries + query) * op.keys + key] =
                          isKept ? 1 / (1 - double{op.dropout}) : 0;
                    });
    }
  }

  Numbers rounded(Address tensor, const Numbers &numbers) {
    bench.write(tensor, numbers, op.type);
    return bench.read(tensor, std::ssize(numbers), op.type);
  }

  void fillOperands() {
    q = bench.random(queryCount, -2, 2);
    k = bench.random(keyCount, -2, 2);
    // The last row's scores lie near -120, as those of some trained heads do.
    double large = std::round(std::sqrt(120 / op.scale));
    for (auto [tensor, sign] : {std::pair(&q, 1), {&k, -1}})
      for (size_t first = tensor->size() - tensor->size() / op.batch; first < tensor->size();
           first += op.width)
        (*tensor)[first] = sign * large;
    q = rounded(op.q.address, q);
    k = rounded(op.k.address, k);
    v = rounded(op.v.address, bench.random(keyCount));
    slope = decode(encode(bench.random(queryCount), op.type), op.type);
    if (!op.bias)
      return;
    // Every other query has its first keys masked, as under padding on the left.
    bias = bench.random(scoreCount, -2, 0);
    for (int64_t index = 0; index < scoreCount; ++index) {
      int64_t query = index / op.keys % op.queries;
      if (int64_t key = index % op.keys; key == query || (key < query && query % 2 == 1))
        bias[index] = key == query ? 0 : program::lowestBias;
    }
    bias = rounded(op.bias->address, bias);
  }

  /// Adds one query's part to the results.
  void define(int64_t head, int64_t query) {
    int64_t row = head / op.heads;
    int64_t own = indexOf(op.q.strides, row, query, head % op.heads, 0);
    auto ofKey = [&](int64_t key) {
      return indexOf(op.k.strides, row, key, head % op.heads / (op.heads / op.keyHeads), 0);
    };
    auto dot = [&](const double *a, const double *b) {
      return std::inner_product(a, a + op.width, b, 0.0);
    };
    int64_t keys = op.causal ? query + 1 : op.keys;
    Numbers weights(keys);
    for (int64_t key = 0; key < keys; ++key)
      weights[key] =
          (sees(query, key) ? 0 : -HUGE_VAL) + op.scale * dot(&q[own], &k[ofKey(key)]) +
          (op.bias ? bias[indexOf(op.bias->strides, row, head % op.heads, query, key)] : 0);
    double highest = std::ranges::max(weights);
    double total = 0;
    for (double &weight : weights)
      total += weight = std::exp(weight - highest);

    const double *keeps = &kept[(head * op.queries + query) * op.keys];
    double meanSlope = 0;
    for (int64_t key = 0; key < keys; ++key)
      meanSlope += (weights[key] /= total) * keeps[key] * dot(&slope[own], &v[ofKey(key)]);
    for (int64_t key = 0; key < keys; ++key) {
      int64_t other = ofKey(key);
      double ofScore =
          op.scale * weights[key] * (keeps[key] * dot(&slope[own], &v[other]) - meanSlope);
      for (int64_t element = 0; element < op.width; ++element) {
        output[own + element] += weights[key] * keeps[key] * v[other + element];
        dv[other + element] += weights[key] * keeps[key] * slope[own + element];
        dq[own + element] += ofScore * k[other + element];
        dk[other + element] += ofScore * q[own + element];
      }
    }
  }

  Finding judge(Address tensor, Numbers wanted, std::string_view what) const {
    Numbers got = bench.read(tensor, std::ssize(wanted), op.type);
    // The large first elements of q and k magnify rounding, so there a number is enough.
    for (size_t first = 0; first < got.size(); first += op.width)
      if (std::isfinite(got[first]))
        got[first] = wanted[first] = 0;
    // The weights are rounded as well as the results.
    return compareNumbers(got, wanted, 2 * toleranceOf(op.type), what);
  }

  Attention op;
  Bench &bench;
  int64_t queryCount, keyCount, scoreCount;
  Numbers q, k, v, bias, slope;
  /// What dropout multiplies each weight by.
  Numbers kept = Numbers(scoreCount, 1);
  Numbers output = Numbers(queryCount), dq = output, dk = Numbers(keyCount), dv = dk;
};

} // namespace

std::vector<Attention> smallVersionsOf(const Attention &op) {
  auto sized = [&](int64_t queries, int64_t keys) {
    Attention small = op;
    small.batch = small.keyHeads = 2;
    small.heads = op.heads > op.keyHeads ? 4 : 2;
    small.queries = queries;
    small.keys = keys;
    small.scale = 1 / std::sqrt(static_cast<float>(op.width));
    small.q.strides = small.output.strides =
        program::denseStrides({2, queries, small.heads, op.width});
    small.k.strides = small.v.strides = program::denseStrides({2, keys, 2, op.width});
    if (op.bias) {
      const Shape &repeats = op.bias->strides;
      small.bias->strides =
          program::denseStrides({2, repeats[1] == 0 ? 1 : small.heads, queries, keys});
      for (int dim : {0, 1})
        if (repeats[dim] == 0)
          small.bias->strides[dim] = 0;
    }
    if (op.gradient)
      small.gradient = {small.output};
    return small;
  };
  // An odd length, and half a tile. A single query has kernels of its own.
  if (op.queries == 1)
    return {sized(1, 67), sized(1, 128)};
  return {sized(67, op.queries == op.keys ? 67 : 41), sized(64, 64)};
}

Finding compare(Attention op, Bench &bench) { return Comparison(std::move(op), bench).run(); }

Finding measureDropout(program::Instruction call, Libraries &libraries, std::byte *arena,
                       cudaStream_t stream) {
  constexpr int64_t enoughWeights = 1 << 18;
  constexpr int64_t mostRuns = 64;
  // Kernels commonly compare 8 random bits.
  constexpr double resolution = 1.0 / 256;
  int64_t bytes = program::isolate(call, {});
  const auto &op = std::get<Attention>(call.action);
  int64_t rows = std::min(op.batch, ceilDiv(enoughWeights, op.heads * op.queries * op.width));
  std::vector<std::byte> output(
      program::extentOf({rows, op.queries, op.heads, op.width}, op.output.strides, op.type));
  check(cudaMemsetAsync(arena, 0, bytes, stream), "checking the GPU");
  copyToDevice(arena + op.v.address, encode(revealingValues(op, rows, 0), op.type), stream);

  double weights = 0;
  double dropped = 0;
  for (int64_t run = 0; run < mostRuns && weights < enoughWeights; ++run) {
    copyToDevice(arena + op.dropoutKeys, std::as_bytes(std::span(&run, 1)), stream);
    libraries.enqueue(call, arena);
    copyToHost(output, arena + op.output.address, stream);
    forEachWeight(op, rows, 0, decode(output, op.type),
                  [&](int64_t, int64_t, int64_t, bool isKept) {
                    ++weights;
                    dropped += isKept ? 0 : 1;
                  });
  }
  double rate = dropped / weights;
  double deviation = std::sqrt(op.dropout * (1 - op.dropout) / weights);
  if (std::abs(rate - op.dropout) <= resolution + 5 * deviation)
    return std::nullopt;
  return text("it drops ", std::round(1e3 * rate) / 1e3, " of the weights instead of ", op.dropout);
}

} // namespace acc::runtime::cuda
