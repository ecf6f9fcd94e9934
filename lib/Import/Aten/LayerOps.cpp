// Normalisation and dropout.

#include "Call.h"

namespace acc::importer::aten {

namespace {

/// The argument, or a vector of `absent` for each channel.
Value perChannel(Call &c, StringRef name, double absent) {
  c.require(rankOf(c.self()) >= 2, "it needs a batch and channels");
  return c.has(name) ? c.floats(name) : c.b.full(shapeOf(c.self())[1], c.floatType(), absent);
}

Rule normalizingRows(StringRef op) {
  return [op](Call &c) {
    Shape row = c.integers("normalized_shape");
    Value weight = c.has("weight") ? c.floats("weight") : c.scalar(1);
    double finest = c.floatType().isF64() ? std::numeric_limits<double>::epsilon()
                                          : std::numeric_limits<float>::epsilon();
    return c.onnx(op, {c.self(), weight, c.optional("bias")},
                  {integerAttribute("axis", -std::ssize(row)),
                   numberAttribute("epsilon", c.number("eps", finest))});
  };
}

Expr groupNorm(Call &c, int64_t groups) {
  return c.onnx(
      "GroupNormalization", {c.self(), perChannel(c, "weight", 1), perChannel(c, "bias", 0)},
      {integerAttribute("num_groups", groups), numberAttribute("epsilon", c.number("eps"))});
}

/// The results are those of the functional form, less the two that only its gradient needs.
Value batchNorm(Call &c, bool usesBatch) {
  SmallVector<Value> y =
      c.node.call("BatchNormalization",
                  {c.self(), perChannel(c, "weight", 1), perChannel(c, "bias", 0),
                   perChannel(c, "running_mean", 0), perChannel(c, "running_var", 1)},
                  {integerAttribute("training_mode", usesBatch ? 1 : 0),
                   numberAttribute("momentum", 1 - c.number("momentum")),
                   numberAttribute("epsilon", c.number("eps"))},
                  3);
  return c.results({y[0], Value(), Value(), y[1], y[2]});
}

Value instanceNorm(Call &c) {
  Builder &b = c.b;
  Expr x = c.floats("input");
  c.require(rankOf(x) > 2, "it needs a batch, channels and at least one more axis");
  if (!c.has("running_mean"))
    return groupNorm(c, shapeOf(x)[1]);
  if (!c.flag("use_input_stats") || !c.node.scope.training)
    return batchNorm(c, /*usesBatch=*/false);
  Dims space = dimRange(2, rankOf(x));
  auto count = static_cast<double>(product(shapeOf(x).drop_front(2)));
  Expr means = b.mean(x, space);
  Expr centered = x - b.spread(means, x, space);
  Expr variances = b.sum(centered * centered, space) / (count - 1);
  for (auto [name, each] : {std::pair("running_mean", means), {"running_var", variances}}) {
    Expr old = c.node.broadcastTo(c.floats(name), shapeOf(x)[1]);
    c.node.scope.updateBuffer(old, old + c.number("momentum") * (b.mean(each, Dims{0}) - old));
  }
  return groupNorm(c, shapeOf(x)[1]);
}

Value weightNorm(Call &c) {
  Expr v = c.floats("v");
  Dims dims = c.integer("dim") == -1 ? dimRange(0, rankOf(v)) : otherDims(c.dim(v), rankOf(v));
  return c.onnx("Mul", {v / c.b.spread(vectorNorm(c, v, 2, dims), v, dims), c.floats("g")});
}

double dropChance(Call &c) { return c.integer("train", 1) != 0 ? c.number("p") : 0; }

/// One decision for each sample and channel.
Value dropChannels(Call &c) {
  Expr x = c.floats("input");
  c.require(rankOf(x) >= 2, "it needs a batch and channels");
  Expr kept = dropout(c, c.b.full(shapeOf(x).take_front(2), c.floatType(), 1), dropChance(c));
  return x * c.b.broadcast(kept, shapeOf(x), {0, 1});
}

} // namespace

Expr dropout(Call &c, Value x, double probability) {
  return c.onnx("Dropout", {x, c.scalar(probability), c.b.full({}, c.b.getI1Type(), 1)});
}

void addLayerOps(OpTable &table) {
  addRules(
      table,
      {
          {"layer_norm native_layer_norm", normalizingRows("LayerNormalization")},
          {"rms_norm", normalizingRows("RMSNormalization")},
          {"group_norm", [](Call &c) { return groupNorm(c, c.integer("num_groups")); }},
          {"native_group_norm", [](Call &c) { return groupNorm(c, c.integer("group")); }},
          {"batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training "
           "_native_batch_norm_legit_functional",
           [](Call &c) { return batchNorm(c, c.flag("training")); }},
          {"instance_norm", instanceNorm},
          {"_weight_norm", weightNorm},
          {"dropout native_dropout", [](Call &c) { return dropout(c, c.self(), dropChance(c)); }},
          {"feature_dropout", dropChannels},
      });
}

} // namespace acc::importer::aten
