#include "Node.h"

namespace acc::importer {

namespace {

/// `x` with the dimensions from `first` on merged into one.
Expr mergedFrom(Builder &b, Value x, int64_t first) {
  Shape shape(shapeOf(x).take_front(first));
  shape.push_back(product(shapeOf(x).drop_front(first)));
  return b.reshape(x, shape);
}

template <typename Op>
Value softmax(Node &n) {
  Expr x = n.floats(0);
  bool mergesDims = n.scope.opset < 13;
  int64_t dim = n.axis(n.integer("axis", mergesDims ? 1 : -1), rankOf(x));
  return n.b.reshape(n.b.make<Op>(mergesDims ? mergedFrom(n.b, x, dim) : x, dim), shapeOf(x));
}

/// Normalises over the dimensions from `first` on.
Expr normalize(Node &n, Value x, int64_t first, bool centered) {
  Expr rows = mergedFrom(n.b, x, first);
  if (elementTypeOf(x).isF64()) { // The op would round epsilon.
    auto mean = [&](Value values) { return n.b.spread(n.b.mean(values, first), rows, first); };
    rows = centered ? rows - mean(rows) : rows;
    return n.b.reshape(rows / n.b.sqrt(mean(rows * rows) + n.number("epsilon", 1e-5)), shapeOf(x));
  }
  auto type = cast<ShapedType>(rows.getType());
  auto op = NormalizeOp::create(n.b, type, type.clone(type.getShape().drop_back()), rows,
                                APFloat(static_cast<float>(n.number("epsilon", 1e-5))), centered);
  return n.b.reshape(op.getResult(), shapeOf(x));
}

/// Applies inputs 1 and 2, a scale and a bias that lack the last `trailing` dimensions.
Value scaleAndShift(Node &n, Expr x, int64_t trailing) {
  auto spread = [&](int index) {
    Shape shape(shapeOf(n.floats(index)));
    shape.append(trailing, 1);
    return n.broadcastTo(n.b.reshape(n.floats(index), shape), shapeOf(x));
  };
  x = x * spread(1);
  return n.has(2) ? x + spread(2) : x;
}

Importer normalizingRows(bool centered) {
  return [centered](Node &n) {
    Expr x = n.floats(0);
    int64_t first = n.axis(n.integer("axis", -1), rankOf(x));
    Expr y = normalize(n, x, first, centered);
    if (n.wants(1) || n.wants(2)) {
      onnx::AttributeProto axes = integersAttribute("axes", dimRange(first, rankOf(x)));
      Expr mean = n.b(n.call("ReduceMean", {x}, axes)[0]);
      Expr variance = n.b(n.call("ReduceMean", {n.b.power(x - mean, 2.0)}, axes)[0]);
      n.setOutput(1, mean);
      n.setOutput(2, n.b.make<math::RsqrtOp>(variance + n.number("epsilon", 1e-5)));
    }
    return scaleAndShift(n, y, 0);
  };
}

Value instanceNorm(Node &n) {
  Expr x = n.floats(0);
  n.require(rankOf(x) > 2, "it needs a batch, channels and at least one more axis");
  return scaleAndShift(n, normalize(n, x, 2, true), rankOf(x) - 2);
}

Value groupNorm(Node &n) {
  Expr x = n.floats(0);
  int64_t groups = n.integer("num_groups", 0);
  n.require(rankOf(x) >= 2 && groups > 0 && shapeOf(x)[1] % groups == 0,
            "num_groups must divide the channels");
  Expr grouped = n.b.reshape(x, {shapeOf(x)[0], groups, product(shapeOf(x).drop_front()) / groups});
  return scaleAndShift(n, n.b.reshape(normalize(n, grouped, 2, true), shapeOf(x)), rankOf(x) - 2);
}

/// Statistics are those of the whole batch, on any mesh, or of one micro-batch.
class BatchNorm {
public:
  explicit BatchNorm(Node &n) : n(n), b(n.b), x(n.floats(0)) {
    n.require(rankOf(x) >= 2 && countOf(x) > 0, "it needs a batch and channels");
    for (int index : {1, 2, 3, 4})
      n.require(shapeOf(n.floats(index)) == shapeOf(x).slice(1, 1), "input ", index,
                " needs a number for each channel");
  }

  Value run() {
    bool trains = n.scope.opset >= 14 ? n.integer("training_mode", 0) != 0 : n.wants(1);
    // Evaluation switches to the running statistics, if the model keeps any.
    if (trains && (n.scope.training || !n.floats(3).getDefiningOp<ReadOp>()))
      return withBatchStatistics();
    n.setOutput(1, n.floats(3));
    n.setOutput(2, n.floats(4));
    Expr centered = x - spread(n.floats(3));
    return scaleAndShift(n, centered * spread(inverseDeviation(n.floats(4))), rankOf(x) - 2);
  }

private:
  Expr spread(Value perChannel) { return b.broadcast(perChannel, shapeOf(x), 1); }
  Expr local(Value statistic) { return b.make<PerMicroBatchOp>(statistic); }
  Expr inverseDeviation(Expr variance) {
    return b.make<math::RsqrtOp>(variance + n.number("epsilon", 1e-5));
  }

  /// The count of rows. It follows x's rows, to be masked and divided into micro-batches as they
  /// are. Once that is done both choices are the same, and all layers share one count.
  Expr rowCount() {
    Shape firsts = withSize(Shape(rankOf(x), 1), 0, shapeOf(x)[0]);
    Expr row = b.reshape(b.slice(x, Shape(rankOf(x), 0), firsts), shapeOf(x)[0]);
    Expr ones = b.fullLike(row, 1);
    return b.sumAll(b.select(row > 0.0, local(ones), ones));
  }

  Value withBatchStatistics() {
    Dims dims = otherDims(1, rankOf(x));
    Expr count = rowCount() * static_cast<double>(product(shapeOf(x).drop_front(2)));
    Expr localCount = b.maximum(local(count), 1.0);
    Expr total = b.sum(x, dims);
    Expr centered = x - spread(local(local(total) / localCount));
    Expr squares = b.sum(centered * centered, dims);
    Expr scale = local(inverseDeviation(local(squares) / localCount));

    track(3, total / count);
    track(4, squares / (n.scope.isFromPyTorch ? b.maximum(count - 1.0, 1.0) : count));
    Expr normal = centered * spread(scale);
    Value y = scaleAndShift(n, normal, rankOf(x) - 2);
    return b.withGradientOf(y,
                            linearised(b.stopGradient(normal), b.stopGradient(scale), localCount));
  }

  /// A linear function with the layer's gradient. A change of the variance acts in it as one of the
  /// weight, and one of the mean as one of the bias, so the sums for those two serve x as well.
  Expr linearised(Expr normal, Expr scale, Expr count) {
    auto mean = [&](Expr values) { return local(b.sum(values, otherDims(1, rankOf(x)))) / count; };
    Expr scaled = x * spread(b.stopGradient(n.floats(1))) * spread(scale);
    // Added as they are, so that each sum reaches `local` while it is still a micro-batch's own.
    Expr weight = n.floats(1) + local(-mean(scaled * normal));
    Expr bias = n.floats(2) + local(-mean(scaled));
    return scaled + normal * spread(weight) + spread(bias);
  }

  void track(int input, Expr statistic) {
    double momentum = n.number("momentum", 0.9);
    Expr old = n.floats(input);
    Expr kept = old * momentum;
    Expr updated = kept + statistic * (1 - momentum);
    n.scope.updateBuffer(old, updated);
    n.setOutput(input - 2, updated);
  }

  Node &n;
  Builder &b;
  Expr x;
};

Value dropout(Node &n) {
  Expr x = n.floats(0);
  double probability = n.has(1) ? n.knownNumber(1) : n.number("ratio", 0.5);
  n.require(probability >= 0 && probability <= 1, "its ratio must be from 0 to 1");
  bool drops = n.scope.training && probability > 0 && (!n.has(2) || n.knownNumber(2) != 0);
  n.scope.unmarkedDropouts += drops && !n.has(2) ? 1 : 0;
  int64_t stream = n.scope.randomStreams++;
  auto apply = [&](Expr value) {
    return drops ? n.b.make<DropoutOp>(value, APFloat(static_cast<float>(probability)), stream,
                                       ValueRange())
                 : value;
  };
  if (n.wants(1))
    n.setOutput(1, notEqual(apply(n.b.fullLike(x, 1)), 0.0));
  return apply(x);
}

/// What the two classification losses share. Scores are [batch, classes, ...].
class Classification {
public:
  explicit Classification(Node &n) : n(n), b(n.b), scores(n.floats(0)), labels(n.integers(1)) {
    n.require(rankOf(scores) >= 2 &&
                  ArrayRef(pick(shapeOf(scores), otherDims(1, rankOf(scores)))) == shapeOf(labels),
              "labels of shape ", formatShape(shapeOf(labels)), " do not fit scores of shape ",
              formatShape(shapeOf(scores)));
    counted = notEqual(labels, static_cast<double>(ignored));
    classes = b.select(counted, labels, 0.0);
  }

  Value crossEntropy() {
    if (n.wants(1))
      n.setOutput(1, b.make<LogSoftmaxOp>(scores, 1));
    auto type = RankedTensorType::get(shapeOf(labels), elementTypeOf(scores));
    Value logits = b.moveDim(scores, 1, rankOf(labels));
    return reduce(b(CrossEntropyOp::create(b, type, type, logits, labels, ignored).getResult()));
  }

  Value negativeLikelihood() {
    Dims dims = dimRange(0, rankOf(labels));
    dims.insert(dims.begin() + 1, -1);
    return reduce(b.select(counted, -b.gather(scores, classes, dims, shapeOf(labels)), 0.0));
  }

private:
  /// PyTorch's exporter leaves `label_smoothing` out, but records it.
  Expr smoothed(Expr losses) {
    double share = 0;
    if (n.torchArgument("aten.cross_entropy_loss", 5).getAsDouble(share) || share == 0)
      return losses;
    Expr logs = b.make<LogSoftmaxOp>(scores, 1);
    if (n.has(2))
      logs = logs * b.broadcast(n.floats(2), shapeOf(logs), 1);
    Expr evenly =
        b.select(counted, b.sum(logs, 1), 0.0) * (share / static_cast<double>(shapeOf(logs)[1]));
    return losses * (1 - share) - evenly;
  }

  Value reduce(Expr losses) {
    Expr weights = b.convert(counted, elementTypeOf(scores));
    if (n.has(2)) {
      n.require(shapeOf(n.floats(2)) == shapeOf(scores).slice(1, 1),
                "it needs a weight for each class");
      weights = weights * b.take(n.floats(2), classes, 0);
      losses = losses * weights;
    }
    losses = smoothed(losses);
    std::string reduction = n.word("reduction", "mean");
    n.require(llvm::is_contained({"none", "sum", "mean"}, reduction), "unknown reduction ",
              reduction);
    if (reduction == "none")
      return losses;
    Expr total = b.sumAll(losses);
    return reduction == "sum" ? total : total / b.sumAll(weights);
  }

  Node &n;
  Builder &b;
  Expr scores, labels, counted, classes;
  /// Without the attribute, a value that no class has.
  int64_t ignored = n.integer("ignore_index", INT32_MIN);
};

} // namespace

void addLayerOps(OpTable &table) {
  table.insert({
      {"Softmax", softmax<SoftmaxOp>},
      {"LogSoftmax", softmax<LogSoftmaxOp>},
      {"LayerNormalization", normalizingRows(true)},
      {"RMSNormalization", normalizingRows(false)},
      {"InstanceNormalization", instanceNorm},
      {"GroupNormalization", groupNorm},
      {"BatchNormalization", [](Node &n) { return BatchNorm(n).run(); }},
      {"Dropout", dropout},
      {"SoftmaxCrossEntropyLoss", [](Node &n) { return Classification(n).crossEntropy(); }},
      {"NegativeLogLikelihoodLoss", [](Node &n) { return Classification(n).negativeLikelihood(); }},
  });
}

} // namespace acc::importer
