// A block holds whole rows of scores, so its softmax is exact and nothing has to be rescaled later.
// The backward pass computes it again rather than keep a log-sum-exp: beside a bias of -FLT_MAX,
// that would round away the logarithm.
#include "cpu/Attention.h"

#include "acc/Program/Random.h"
#include "acc/Support/Error.h"
#include "cpu/Matmul.h"
#include "cpu/Softmax.h"
#include "cpu/Threads.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

namespace acc::runtime::cpu {
namespace {

using program::Attention;
using program::Strided;

constexpr int64_t blockQueries = 64;

int64_t blockCount(const Attention &op) { return (op.queries + blockQueries - 1) / blockQueries; }

/// Where the gradients of q, k and v go.
struct Gradients {
  Strided q, k, v;

  explicit Gradients(const Attention &op)
      : q(op.queryGradient()), k(op.keyGradient()), v(op.valueGradient()) {}
};

/// Some consecutive queries of one head, against the keys that they can see.
class Block {
public:
  Block(const Attention &op, std::byte *arena, int64_t sample, int64_t head, int64_t index)
      : op(op), arena(arena), sample(sample), head(head), keyHead(head / (op.heads / op.keyHeads)),
        first(index * blockQueries), queries(std::min(blockQueries, op.queries - first)),
        keys(op.causal ? first + queries : op.keys), leading(paddedLength(keys)) {
    if (op.limits)
      dropUnseenKeys();
    else if (op.bias)
      dropMaskedEnds();
  }

  void forward() const {
    clearIdleQueries(op.output);
    float *weights = scratch(1);
    computeProbabilities(weights);
    drop(weights);
    multiply({queries,
              op.width,
              keys,
              {weights, leading},
              keyRows(op.v),
              at(op.output, first, head),
              op.output.strides[1]});
  }

  /// Writes the gradient of its queries, and adds to those of the keys and values.
  void backward(const Gradients &gradient) const {
    clearIdleQueries(gradient.q);
    float *weights = scratch(2);
    float *slopes = weights + queries * leading;
    Operand outputGradient = queryRows(op.gradient->output);
    computeProbabilities(weights);
    multiply({queries, keys, op.width, outputGradient, keyRows(op.v).transpose(), slopes, leading});
    drop(slopes);
    for (int64_t row = 0; row < queries; ++row)
      softmaxGradientRow(slopes + row * leading, weights + row * leading, keys);
    drop(weights);

    Operand scoreGradient{slopes, leading};
    multiply({queries, op.width, keys, scoreGradient, keyRows(op.k), at(gradient.q, first, head),
              gradient.q.strides[1], op.scale});
    addToKeys(gradient.k, scoreGradient, queryRows(op.q), op.scale);
    addToKeys(gradient.v, {weights, leading}, outputGradient, 1);
  }

private:
  /// An odd count of cache lines, so that a column does not fall into one set of the cache.
  static int64_t paddedLength(int64_t length) { return ((length + 15) / 16 | 1) * 16; }

  /// The last keys that no query sees, and the last queries that see none, are usually padding.
  void dropMaskedEnds() {
    int64_t seen = 0;
    int64_t seeing = 0;
    for (int64_t query = 0; query < queries; ++query) {
      int64_t end = lengthBeforeMask(at(*op.bias, head, first + query), keys);
      seen = std::max(seen, end);
      seeing = end > 0 ? query + 1 : seeing;
    }
    idleQueries = queries - seeing;
    queries = seeing;
    keys = seen;
    leading = paddedLength(keys);
  }

  const int32_t *ofQueries(program::Address limit) const {
    return reinterpret_cast<const int32_t *>(arena + limit) + sample * op.queries + first;
  }

  const int32_t *ranks() const {
    return reinterpret_cast<const int32_t *>(arena + op.limits->ranks) + sample * op.keys;
  }

  /// Keeps the shortest run of keys that holds all that the queries see.
  void dropUnseenKeys() {
    int32_t lowest = std::ranges::min(std::span(ofQueries(op.limits->first), queries));
    int32_t highest = std::ranges::max(std::span(ofQueries(op.limits->last), queries));
    auto isSeen = [&](int64_t key) { return lowest <= ranks()[key] && ranks()[key] <= highest; };
    int64_t end = keys;
    while (firstKey < end && !isSeen(firstKey))
      ++firstKey;
    while (firstKey < end && !isSeen(end - 1))
      --end;
    keys = end - firstKey;
    leading = paddedLength(keys);
    if (keys == 0)
      std::swap(queries, idleQueries);
  }

  void hideUnseenKeys(float *scores, int64_t row) const {
    int32_t lowest = ofQueries(op.limits->first)[row];
    int32_t highest = ofQueries(op.limits->last)[row];
    const int32_t *own = ranks() + firstKey;
    for (int64_t key = 0; key < keys; ++key)
      scores[key] = lowest <= own[key] && own[key] <= highest ? scores[key] : -HUGE_VALF;
  }

  void clearIdleQueries(const Strided &tensor) const {
    for (int64_t query = queries; query < queries + idleQueries; ++query)
      std::fill_n(at(tensor, first + query, head), op.width, 0.0F);
  }

  float *scratch(int64_t matrices) const {
    thread_local std::vector<float> memory;
    memory.resize(std::max<size_t>(memory.size(), matrices * queries * leading));
    return memory.data();
  }

  float *at(const Strided &tensor, int64_t second, int64_t third) const {
    return floatsAt(arena, tensor.address) + sample * tensor.strides[0] +
           second * tensor.strides[1] + third * tensor.strides[2];
  }
  Operand queryRows(const Strided &tensor) const {
    return {at(tensor, first, head), tensor.strides[1]};
  }
  Operand keyRows(const Strided &tensor) const {
    return {at(tensor, firstKey, keyHead), tensor.strides[1]};
  }

  void computeProbabilities(float *scores) const {
    multiply({queries, keys, op.width, queryRows(op.q), keyRows(op.k).transpose(), scores, leading,
              op.scale});
    for (int64_t query = first; query < first + queries; ++query, scores += leading) {
      // Hiding keys keeps the row a whole count of vectors, which is quicker than shortening it.
      if (op.causal)
        std::fill(scores + std::clamp<int64_t>(query + 1 - firstKey, 0, keys), scores + keys,
                  -HUGE_VALF);
      if (op.limits)
        hideUnseenKeys(scores, query - first);
      softmaxRow(scores, op.bias ? at(*op.bias, head, query) + firstKey : nullptr, keys);
    }
  }

  void drop(float *values) const {
    if (op.dropout <= 0)
      return;
    uint64_t key =
        reinterpret_cast<const uint64_t *>(arena + op.dropoutKeys)[sample * op.heads + head];
    for (int64_t query = first; query < first + queries; ++query, values += leading)
      dropRow(values, keys, key,
              static_cast<uint32_t>(query * program::countersPerQuery + firstKey), op.dropout);
  }

  /// Adds scale * weights' rows to this key head's part of a gradient.
  void addToKeys(const Strided &gradient, Operand weights, Operand rows, float scale) const {
    multiply({keys, op.width, queries, weights.transpose(), rows, at(gradient, firstKey, keyHead),
              gradient.strides[1], scale, /*accumulate=*/true});
  }

  const Attention &op;
  std::byte *arena;
  int64_t sample, head, keyHead;
  int64_t first, queries, firstKey = 0, keys;
  /// After the others.
  int64_t idleQueries = 0;
  /// Between rows of scores.
  int64_t leading;
};

/// One thread takes all the queries that read a key head, so that its sums have one order.
void backwardForKeyHead(const Attention &op, std::byte *arena, int64_t sample, int64_t keyHead) {
  Gradients gradients(op);
  for (const Strided *gradient : {&gradients.k, &gradients.v}) {
    const program::Shape &by = gradient->strides;
    for (int64_t key = 0; key < op.keys; ++key)
      std::fill_n(floatsAt(arena, gradient->address) + sample * by[0] + key * by[1] +
                      keyHead * by[2],
                  op.width, 0.0F);
  }
  int64_t group = op.heads / op.keyHeads;
  for (int64_t head = keyHead * group; head < (keyHead + 1) * group; ++head)
    for (int64_t block = 0; block < blockCount(op); ++block)
      Block(op, arena, sample, head, block).backward(gradients);
}

} // namespace

void runAttention(const Attention &attention, std::byte *arena) {
  if (attention.type != program::DType::F32)
    throw RunError("the CPU computes attention in float32 only");
  if (attention.gradient) {
    parallelFor(attention.batch * attention.keyHeads, [&](int64_t task) {
      backwardForKeyHead(attention, arena, task / attention.keyHeads, task % attention.keyHeads);
    });
    return;
  }
  int64_t blocks = blockCount(attention);
  parallelFor(attention.batch * attention.heads * blocks, [&](int64_t task) {
    int64_t head = task / blocks;
    Block(attention, arena, head / attention.heads, head % attention.heads, task % blocks)
        .forward();
  });
}

} // namespace acc::runtime::cpu
