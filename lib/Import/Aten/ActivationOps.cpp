#include "Call.h"

namespace acc::importer::aten {

namespace {

/// Unlike `clamp`, it passes no gradient at the bounds.
Expr hardtanh(Builder &b, Expr x, double least, double most) {
  return b.select(x <= least, least, b.select(x >= most, most, x));
}

Expr hardsigmoid(Call &c) { return hardtanh(c.b, c.floats("self") + 3.0, 0, 6) / 6.0; }

Value elu(Call &c) {
  Expr x = c.floats("self");
  Expr y = c.onnx("Elu", c.b.select(x > 0.0, x, x * c.number("input_scale", 1)),
                  numberAttribute("alpha", c.number("alpha")));
  return y * c.number("scale", 1);
}

Value prelu(Call &c) {
  Expr x = c.floats("self");
  Shape channels(std::max<int64_t>(rankOf(x) - 1, 0), 1);
  if (!channels.empty())
    channels.front() = -1;
  return c.onnx("PRelu", {x, c.reshape(c.floats("weight"), channels)});
}

Value softplus(Call &c) {
  Expr x = c.floats("self");
  Expr steep = x * c.number("beta");
  return c.b.select(steep > c.number("threshold"), x, c.b.softplus(steep) / c.number("beta"));
}

Value glu(Call &c) {
  Expr x = c.floats("self");
  int64_t dim = c.dim(x);
  int64_t half = shapeOf(x)[dim] / 2;
  c.require(shapeOf(x)[dim] % 2 == 0, "it cannot halve ", shapeOf(x)[dim]);
  return c.b.sliceDim(x, dim, 0, half) * c.b.sigmoid(c.b.sliceDim(x, dim, half, half));
}

Rule shrinking(bool isSoft) {
  return [isSoft](Call &c) {
    Expr x = c.floats("self");
    double band = c.number("lambd");
    return c.b.select(c.b.abs(x) <= band, 0.0, isSoft ? x - c.b.sign(x) * band : x);
  };
}

template <typename Op>
Expr softmax(Call &c) {
  return c.b.make<Op>(c.floats("self"), c.dim(c.self()));
}

/// A row with nothing but -inf gives zeros.
Value safeSoftmax(Call &c) {
  Expr weights = softmax<SoftmaxOp>(c);
  return c.b.select(notEqual(weights, weights), 0.0, weights);
}

} // namespace

void addActivationOps(OpTable &table) {
  addRules(table,
           {
               {"relu", [](Call &c) { return c.onnx("Relu", c.self()); }},
               {"relu6", [](Call &c) { return hardtanh(c.b, c.self(), 0, 6); }},
               {"hardtanh",
                [](Call &c) {
                  return hardtanh(c.b, c.self(), c.number("min_val"), c.number("max_val"));
                }},
               {"hardsigmoid", hardsigmoid},
               {"hardswish", [](Call &c) { return hardsigmoid(c) * c.floats("self"); }},
               {"threshold",
                [](Call &c) {
                  return c.b.select(c.self() <= c.number("threshold"), c.number("value"), c.self());
                }},
               {"leaky_relu",
                [](Call &c) {
                  return c.onnx("LeakyRelu", c.self(),
                                numberAttribute("alpha", c.number("negative_slope")));
                }},
               {"prelu", prelu},
               {"elu", elu},
               {"celu",
                [](Call &c) {
                  return c.onnx("Celu", c.self(), numberAttribute("alpha", c.number("alpha")));
                }},
               {"selu", onnxOnFloats("Selu")},
               {"gelu",
                [](Call &c) {
                  return c.onnx("Gelu", c.self(),
                                wordAttribute("approximate", c.word("approximate")));
                }},
               {"sigmoid special_expit", onnxOnFloats("Sigmoid")},
               {"silu", [](Call &c) { return c.floats("self") * c.b.sigmoid(c.floats("self")); }},
               {"mish", onnxOnFloats("Mish")},
               {"softplus", softplus},
               {"log_sigmoid", [](Call &c) { return -c.b.softplus(-c.floats("self")); }},
               {"glu", glu},
               {"softshrink", shrinking(/*isSoft=*/true)},
               {"hardshrink", shrinking(/*isSoft=*/false)},
               {"softmax _softmax special_softmax", softmax<SoftmaxOp>},
               {"log_softmax _log_softmax special_log_softmax", softmax<LogSoftmaxOp>},
               {"_safe_softmax", safeSoftmax},
           });
}

} // namespace acc::importer::aten
