#include "Call.h"

namespace acc::importer::aten {

namespace {

/// The values of at::Reduction.
enum Reduce : uint8_t { None, Mean, Sum };

Expr reduced(Call &c, Expr losses) {
  Dims all = dimRange(0, rankOf(losses));
  int64_t how = c.integer("reduction");
  return how == None ? losses : how == Sum ? c.b.sum(losses, all) : c.b.mean(losses, all);
}

/// A loss that compares `self` with `target`, element by element.
Rule elementwise(Expr (*loss)(Call &, Expr x, Expr target)) {
  return [loss](Call &c) {
    SmallVector<Expr> both = c.promote({c.floats("self"), c.floats("target")});
    Expr losses = loss(c, both[0], both[1]);
    return reduced(c, c.has("weight") ? c.onnx("Mul", {losses, c.floats("weight")}) : losses);
  };
}

Expr huber(Builder &b, Expr gap, double delta) {
  return b.select(b.abs(gap) < delta, 0.5 * gap * gap, delta * (b.abs(gap) - 0.5 * delta));
}

Expr smoothL1(Call &c, Expr x, Expr target) {
  double beta = c.number("beta");
  return beta == 0 ? c.b.abs(x - target) : huber(c.b, x - target, beta) / beta;
}

Expr binaryCrossEntropy(Call &c, Expr x, Expr target) {
  // PyTorch bounds the logarithm at -100.
  auto log = [&](Expr chance) {
    Expr isZero = chance <= 0.0;
    return c.b.select(isZero, -100.0, c.b.log(c.b.select(isZero, 1.0, chance)));
  };
  return (target - 1.0) * log(1.0 - x) - target * log(x);
}

Expr binaryCrossEntropyOfLogits(Call &c, Expr x, Expr target) {
  Expr positive = c.b.softplus(-x) * target;
  if (c.has("pos_weight"))
    positive = c.onnx("Mul", {positive, c.floats("pos_weight")});
  return positive + c.b.softplus(x) * (1.0 - target);
}

Expr divergence(Call &c, Expr x, Expr target) {
  if (c.flag("log_target"))
    return c.b.exp(target) * (target - x);
  return target * (c.b.log(c.b.select(equal(target, 0.0), 1.0, target)) - x);
}

Expr hinge(Call &c, Expr x) { return c.b.select(x < 0.0, 0.0, x); }

Value marginRanking(Call &c) {
  SmallVector<Expr> x = c.promote({c.floats("input1"), c.floats("input2"), c.floats("target")});
  return reduced(c, hinge(c, c.number("margin") - x[2] * (x[0] - x[1])));
}

Value cosineEmbedding(Call &c) {
  constexpr double epsilon = 1e-12;
  auto [x, y] = c.operands("input1", "input2");
  int64_t last = c.node.axis(-1, rankOf(x));
  c.require(shapeOf(x) == shapeOf(y), "its inputs differ in shape");
  Expr cosine = c.b.sum(x * y, last) /
                c.b.sqrt((c.b.sum(x * x, last) + epsilon) * (c.b.sum(y * y, last) + epsilon));
  Expr isAlike = c.node.broadcastTo(c.floats("target"), shapeOf(cosine)) > 0.0;
  return reduced(c, c.b.select(isAlike, 1.0 - cosine, hinge(c, cosine - c.number("margin"))));
}

Value triplet(Call &c) {
  auto distance = [&](StringRef from, StringRef to) {
    Expr gaps = c.onnx("Sub", {c.floats(from), c.floats(to)}) + c.number("eps");
    return vectorNorm(c, gaps, c.number("p"), c.node.axis(-1, rankOf(gaps)));
  };
  Expr far = distance("anchor", "negative");
  if (c.flag("swap"))
    far = c.onnx("Min", {far, distance("positive", "negative")});
  Expr lead = c.onnx("Sub", {distance("anchor", "positive"), far});
  return reduced(c, hinge(c, lead + c.number("margin")));
}

/// The loss of class labels, as one of ONNX's two ops computes it.
Expr ofLabels(Call &c, StringRef op) {
  Expr scores = c.floats("self");
  Expr labels = c.tensor("target");
  bool isSingle = rankOf(scores) == 1;
  int64_t how = c.integer("reduction");
  Expr loss = c.onnx(op,
                     {isSingle ? c.unsqueeze(scores, 0) : scores,
                      isSingle ? c.reshape(labels, {1}) : labels, c.optional("weight")},
                     {integerAttribute("ignore_index", c.integer("ignore_index")),
                      wordAttribute("reduction", how == None  ? "none"
                                                 : how == Sum ? "sum"
                                                              : "mean")});
  return isSingle ? c.reshape(loss, {}) : loss;
}

Value crossEntropy(Call &c) {
  Builder &b = c.b;
  Expr scores = c.floats("self");
  Expr target = c.tensor("target");
  double smoothing = c.number("label_smoothing");
  if (!isFloat(target) && smoothing == 0)
    return ofLabels(c, "SoftmaxCrossEntropyLoss");

  int64_t dim = c.node.axis(rankOf(scores) == 1 ? 0 : 1, rankOf(scores));
  int64_t classes = shapeOf(scores)[dim];
  double share = smoothing / static_cast<double>(classes);
  Expr weights = c.node.broadcastTo(c.has("weight") ? c.floats("weight") : c.scalar(1), classes);
  Expr costs = -b.make<LogSoftmaxOp>(scores, dim) * b.broadcast(weights, shapeOf(scores), dim);
  if (isFloat(target)) {
    Expr chances = c.node.broadcastTo(target, shapeOf(scores)) * (1 - smoothing) + share;
    return reduced(c, b.sum(costs * chances, dim));
  }
  Expr exact = ofLabels(c, "SoftmaxCrossEntropyLoss");
  Expr counts = notEqual(target, c.number("ignore_index"));
  Expr spread = b.select(counts, b.sum(costs, dim), 0.0);
  if (c.integer("reduction") != None)
    spread = b.sumAll(spread);
  if (c.integer("reduction") == Mean)
    spread =
        spread / b.sumAll(b.select(counts, b.take(weights, b.select(counts, target, 0.0), 0), 0.0));
  return exact * (1 - smoothing) + spread * share;
}

} // namespace

void addLossOps(OpTable &table) {
  addRules(
      table,
      {
          {"cross_entropy_loss", crossEntropy},
          {"nll_loss nll_loss_nd nll_loss2d",
           [](Call &c) { return ofLabels(c, "NegativeLogLikelihoodLoss"); }},
          {"mse_loss", elementwise([](Call &c, Expr x, Expr y) { return c.b.power(x - y, 2.0); })},
          {"l1_loss", elementwise([](Call &c, Expr x, Expr y) { return c.b.abs(x - y); })},
          {"smooth_l1_loss", elementwise(smoothL1)},
          {"huber_loss", elementwise([](Call &c, Expr x, Expr y) {
             return huber(c.b, x - y, c.number("delta"));
           })},
          {"binary_cross_entropy", elementwise(binaryCrossEntropy)},
          {"binary_cross_entropy_with_logits", elementwise(binaryCrossEntropyOfLogits)},
          {"soft_margin_loss",
           elementwise([](Call &c, Expr x, Expr y) { return c.b.softplus(-(x * y)); })},
          {"kl_div", elementwise(divergence)},
          {"margin_ranking_loss", marginRanking},
          {"cosine_embedding_loss", cosineEmbedding},
          {"triplet_margin_loss", triplet},
      });
}

} // namespace acc::importer::aten
