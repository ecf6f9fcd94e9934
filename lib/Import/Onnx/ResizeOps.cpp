// Ops that change an image's resolution.

#include "Node.h"

#include <cmath>

namespace acc::importer {

namespace {

/// Where in the input an index of the result falls.
double sourceOf(Node &n, int64_t index, int64_t from, int64_t to, double scale) {
  std::string mode =
      n.word("coordinate_transformation_mode", n.scope.opset < 11 ? "asymmetric" : "half_pixel");
  auto at = static_cast<double>(index);
  if (mode == "asymmetric")
    return at / scale;
  if (mode == "align_corners")
    return to > 1 ? at * static_cast<double>(from - 1) / static_cast<double>(to - 1) : 0;
  n.require(mode == "half_pixel" || mode == "pytorch_half_pixel", mode,
            " coordinates are not supported");
  return to > 1 || mode == "half_pixel" ? (at + 0.5) / scale - 0.5 : 0;
}

Expr resizeAxis(Node &n, Expr x, int64_t dim, int64_t to, double scale) {
  Builder &b = n.b;
  int64_t from = shapeOf(x)[dim];
  std::string mode = n.word("mode", "nearest");
  std::string rounding =
      n.word("nearest_mode", n.scope.opset < 11 ? "floor" : "round_prefer_floor");
  n.require(mode == "nearest" || mode == "linear", "mode '", mode, "' is not supported");
  n.require(from > 0 && to > 0 && to <= Evaluator::largestCount, "cannot resize ", from, " to ",
            to);
  Dims lower;
  SmallVector<double> fractions;
  for (int64_t index : dimRange(0, to)) {
    double source =
        std::clamp<double>(sourceOf(n, index, from, to, scale), 0, static_cast<double>(from - 1));
    double chosen = mode == "linear" || rounding == "floor" ? std::floor(source)
                    : rounding == "ceil"                    ? std::ceil(source)
                    : rounding == "round_prefer_ceil"       ? std::floor(source + 0.5)
                                                            : std::ceil(source - 0.5);
    lower.push_back(static_cast<int64_t>(chosen));
    fractions.push_back(source - chosen);
  }
  Expr indices = b.constant(b.getI64TensorAttr(lower));
  Expr near = b.take(x, indices, dim);
  if (mode == "nearest")
    return near;
  Expr far = b.take(x, b.minimum(indices + 1.0, static_cast<double>(from - 1)), dim);
  Expr weights = b.floats(to, elementTypeOf(x), fractions);
  Expr rise = far - near;
  return near + rise * b.broadcast(weights, shapeOf(near), dim);
}

Value resize(Node &n) {
  Expr x = n.floats(0);
  n.require(n.integer("antialias", 0) == 0 &&
                n.word("keep_aspect_ratio_policy", "stretch") == "stretch",
            "antialias and keep_aspect_ratio_policy are not supported");
  Dims axes = n.list(-1, "axes").value_or(dimRange(0, rankOf(x)));
  Shape sizes = n.has(3) ? n.knownIntegers(3) : Shape();
  SmallVector<double> scales =
      sizes.empty() ? n.knownNumbers(n.scope.opset < 11 ? 1 : 2) : SmallVector<double>();
  n.require(sizes.size() + scales.size() == axes.size(),
            "it needs a size or a scale for each axis");
  for (auto [index, axis] : llvm::enumerate(axes)) {
    int64_t dim = n.axis(axis, rankOf(x));
    auto from = static_cast<double>(shapeOf(x)[dim]);
    double scale = sizes.empty() ? scales[index] : static_cast<double>(sizes[index]) / from;
    n.require(scale > 0 && scale < 0x1p20, "it cannot scale by ", scale);
    if (scale != 1)
      x = resizeAxis(n, x, dim, sizes.empty() ? static_cast<int64_t>(from * scale) : sizes[index],
                     scale);
  }
  return x;
}

Value depthToSpace(Node &n) {
  Expr x = n.input(0);
  int64_t block = n.integer("blocksize", 0);
  n.require(rankOf(x) == 4 && block > 0 && block <= shapeOf(x)[1] &&
                shapeOf(x)[1] % (block * block) == 0,
            "the square of blocksize must divide the channels of an image");
  ArrayRef<int64_t> shape = shapeOf(x);
  int64_t channels = shape[1] / (block * block);
  x = n.word("mode", "DCR") == "DCR"
          ? n.b.transpose(n.b.reshape(x, {shape[0], block, block, channels, shape[2], shape[3]}),
                          {0, 3, 4, 1, 5, 2})
          : n.b.transpose(n.b.reshape(x, {shape[0], channels, block, block, shape[2], shape[3]}),
                          {0, 1, 4, 2, 5, 3});
  return n.b.reshape(x, {shape[0], channels, shape[2] * block, shape[3] * block});
}

} // namespace

void addResizeOps(OpTable &table) {
  table.insert({
      {"Resize", resize},
      {"DepthToSpace", depthToSpace},
  });
}

} // namespace acc::importer
