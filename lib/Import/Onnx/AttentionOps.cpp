// Attention is imported as the primitive ops that exporters write, and raised with the rest.

#include "Node.h"

#include <cmath>

namespace acc::importer {

namespace {

enum AttentionInput : uint8_t { Q, K, V, Mask, PastKey, PastValue, KeyCounts };

/// [batch, length, heads * width] as [batch, heads, length, width], unless it is that already.
Expr splitHeads(Node &n, Expr x, StringRef attribute) {
  if (rankOf(x) == 4)
    return x;
  int64_t heads = n.integer(attribute, 0);
  n.require(rankOf(x) == 3 && heads > 0 && shapeOf(x)[2] % heads == 0,
            "it needs four axes, or three and ", attribute.str());
  return n.b.transpose(n.b.reshape(x, {shapeOf(x)[0], shapeOf(x)[1], heads, shapeOf(x)[2] / heads}),
                       {0, 2, 1, 3});
}

Expr joinHeads(Builder &b, Value x) {
  ArrayRef<int64_t> shape = shapeOf(x);
  return b.reshape(b.transpose(x, {0, 2, 1, 3}), {shape[0], shape[2], shape[1] * shape[3]});
}

/// Keys or values, after those of the past, with each head repeated for its queries.
Expr keysOrValues(Node &n, AttentionInput which, AttentionInput past, Value q) {
  Expr x = splitHeads(n, n.floats(which), "kv_num_heads");
  if (n.has(past))
    x = n.b(n.call("Concat", {n.floats(past), x}, {integerAttribute("axis", 2)})[0]);
  n.setOutput(which, x);
  ArrayRef<int64_t> shape = shapeOf(x);
  int64_t heads = shapeOf(q)[1];
  n.require(shape[0] == shapeOf(q)[0] && shape[1] > 0 && heads % shape[1] == 0, formatShape(shape),
            " does not fit queries of shape ", formatShape(shapeOf(q)));
  x = n.b.broadcast(x, {shape[0], shape[1], heads / shape[1], shape[2], shape[3]}, {0, 1, 3, 4});
  return n.b.reshape(x, withSize(shape, 1, heads));
}

/// All masks, as what is added to the scores; null if there is none.
Value biasOf(Node &n, ArrayRef<int64_t> shape) {
  Builder &b = n.b;
  Expr keep = b.full(shape, b.getI1Type(), 1);
  Value added;
  if (n.has(Mask)) {
    Expr mask = n.input(Mask);
    bool isBoolean = elementTypeOf(mask).isInteger(1);
    if (rankOf(mask) > 0 && shapeOf(mask).back() > 1 && shapeOf(mask).back() < shape[3])
      mask = b.resizeDim(mask, rankOf(mask) - 1, shape[3], isFloat(mask) ? -HUGE_VAL : 0.0);
    if (isBoolean)
      keep = n.broadcastTo(mask, shape);
    else
      added = n.broadcastTo(b.convert(mask, elementTypeOf(n.floats(Q))), shape);
  }
  Expr key = b.iota(shape, 3);
  // How many keys come before the first query.
  Expr earlier = b.integer(n.has(PastKey) ? shapeOf(n.floats(PastKey))[2] : 0);
  if (n.has(KeyCounts)) {
    n.require(shapeOf(n.integers(KeyCounts)) == shape.take_front(),
              "it needs a count of keys for each sample");
    Expr counts = b.broadcast(b.convert(n.integers(KeyCounts), b.getI64Type()), shape, Dims{0});
    keep = b.logicalAnd(key < counts, keep);
  }
  if (n.integer("is_causal", 0) != 0)
    keep = b.logicalAnd(key <= b.iota(shape, 2) + earlier, keep);
  if (splatOf(keep) == 1.0)
    return added;
  return b.select(keep, added ? added : b.full({}, elementTypeOf(n.floats(Q)), 0), -HUGE_VAL);
}

/// Beyond ONNX, the attribute `dropout_p` drops weights in training, as PyTorch's op does.
Value attention(Node &n) {
  Builder &b = n.b;
  Expr q = splitHeads(n, n.floats(Q), "q_num_heads");
  Expr k = keysOrValues(n, K, PastKey, q);
  Expr v = keysOrValues(n, V, PastValue, q);
  n.require(shapeOf(q)[3] == shapeOf(k)[3] && shapeOf(k)[2] == shapeOf(v)[2],
            "its queries, keys and values do not fit");

  // The fourth output may show any of these stages.
  SmallVector<Expr> stages{b.dot({"bhiw", "bhjw", "bhij"}, q, k) *
                           n.number("scale", 1 / std::sqrt(shapeOf(q)[3]))};
  double cap = n.number("softcap", 0);
  stages.push_back(cap > 0 ? b.tanh(stages.back() / cap) * cap : stages.back());
  Value bias = biasOf(n, shapeOf(stages.back()));
  stages.push_back(bias ? stages.back() + bias : stages.back());
  Expr weights = b.make<SoftmaxOp>(stages.back(), 3);
  stages.push_back(b.select(notEqual(weights, weights), 0.0, weights));
  int64_t shown = n.integer("qk_matmul_output_mode", 0);
  n.require(shown >= 0 && shown < 4, "unknown qk_matmul_output_mode ", shown);
  n.setOutput(3, stages[shown]);

  Value dropped =
      n.call("Dropout", {stages.back(), b.full({}, b.getF32Type(), n.number("dropout_p", 0)),
                         b.full({}, b.getI1Type(), 1)})[0];
  Expr y = b.dot({"bhij", "bhjw", "bhiw"}, dropped, v);
  return rankOf(n.floats(Q)) == 3 ? joinHeads(b, y) : y;
}

Value rotaryEmbedding(Node &n) {
  Builder &b = n.b;
  Expr x = splitHeads(n, n.floats(0), "num_heads");
  int64_t width = shapeOf(x)[3];
  int64_t turned =
      n.integer("rotary_embedding_dim", 0) != 0 ? n.integer("rotary_embedding_dim", 0) : width;
  n.require(turned > 0 && turned <= width && turned % 2 == 0, "it turns an even part of each head");
  Shape half = withSize(shapeOf(x), 3, turned / 2);
  auto table = [&](int index) {
    Value values =
        n.has(3) ? n.call("Gather", {n.floats(index), n.integers(3)})[0] : n.floats(index);
    n.require(rankOf(values) == 3, "its tables need a row for each sample and position");
    return n.broadcastTo(
        b.reshape(values, {shapeOf(values)[0], 1, shapeOf(values)[1], shapeOf(values)[2]}), half);
  };
  Expr cosine = table(1);
  Expr sine = table(2);
  bool interleaved = n.integer("interleaved", 0) != 0;
  Expr real = b.sliceDim(x, 3, 0, turned / 2, interleaved ? 2 : 1);
  Expr imaginary = b.sliceDim(x, 3, interleaved ? 1 : turned / 2, turned / 2, interleaved ? 2 : 1);
  Shape paired = half;
  paired.insert(paired.begin() + (interleaved ? 4 : 3), 1);
  Expr first = b.reshape(cosine * real - sine * imaginary, paired);
  Expr second = b.reshape(sine * real + cosine * imaginary, paired);
  Expr y = b.reshape(b.concat({first, second}, interleaved ? 4 : 3), withSize(half, 3, turned));
  if (turned < width)
    y = b.concat({y, b.sliceDim(x, 3, turned, width - turned)}, 3);
  return rankOf(n.floats(0)) == 3 ? joinHeads(b, y) : y;
}

} // namespace

void addAttentionOps(OpTable &table) {
  table.insert({{"Attention", attention}, {"RotaryEmbedding", rotaryEmbedding}});
}

} // namespace acc::importer
