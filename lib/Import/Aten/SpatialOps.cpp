// Convolution, pooling and resizing.

#include "Call.h"

namespace acc::importer::aten {

namespace {

Shape bothSides(Shape amounts) {
  amounts.append(Shape(amounts));
  return amounts;
}

/// Applies an op that needs a batch to `self`, which has `spatial` dimensions and may lack one.
Expr batched(Call &c, int64_t spatial, function_ref<Expr(Expr)> apply) {
  Expr x = c.self();
  return rankOf(x) == spatial + 1 ? c.squeeze(apply(c.unsqueeze(x, 0)), 0) : apply(x);
}

Value convolve(Call &c, bool isTransposed) {
  Expr weight = c.floats("weight");
  int64_t spatial = rankOf(weight) - 2;
  c.require(spatial > 0, "its weight needs three or more dimensions");
  SmallVector<onnx::AttributeProto> attributes{
      integersAttribute("strides", c.integers("stride", spatial)),
      integersAttribute("dilations", c.integers("dilation", spatial)),
      integerAttribute("group", c.integer("groups"))};
  if (std::string named = c.word("padding"); !named.empty())
    attributes.push_back(wordAttribute("auto_pad", named == "same" ? "SAME_UPPER" : "VALID"));
  else
    attributes.push_back(integersAttribute("pads", bothSides(c.integers("padding", spatial))));
  if (isTransposed)
    attributes.push_back(
        integersAttribute("output_padding", c.integers("output_padding", spatial)));
  return batched(c, spatial, [&](Expr x) {
    return c.onnx(isTransposed ? "ConvTranspose" : "Conv", {x, weight, c.optional("bias")},
                  attributes);
  });
}

Rule pooling(StringRef op, int64_t spatial) {
  return [=](Call &c) {
    Shape window = c.integers("kernel_size", spatial);
    SmallVector<onnx::AttributeProto> attributes{
        integersAttribute("kernel_shape", window),
        integersAttribute("strides",
                          c.integers("stride").empty() ? window : c.integers("stride", spatial)),
        integersAttribute("pads", bothSides(c.integers("padding", spatial))),
        integerAttribute("ceil_mode", c.integer("ceil_mode")),
        integerAttribute("count_include_pad", c.integer("count_include_pad", 0))};
    if (c.has("dilation"))
      attributes.push_back(integersAttribute("dilations", c.integers("dilation", spatial)));
    c.require(!c.has("divisor_override"), "divisor_override is not supported");
    return batched(c, spatial, [&](Expr x) { return c.onnx(op, x, attributes); });
  };
}

/// For each entry of a resized dimension, the same number of weighted entries of the original.
struct Taps {
  Shape places;
  SmallVector<double> weights;

  void add(int64_t place, double weight) {
    places.push_back(place);
    weights.push_back(weight);
  }

  /// The entries, in a new dimension after `dim`.
  Expr gather(Call &c, Value x, int64_t dim, int64_t size) const {
    return c.b.take(x, c.reshape(c.vector(places), {size, -1}), dim);
  }

  Expr apply(Call &c, Value x, int64_t dim, int64_t size) const {
    Expr entries = gather(c, x, dim, size);
    Expr factors = c.b.floats(shapeOf(entries).slice(dim, 2), elementTypeOf(x), weights);
    return c.b.sum(entries * c.b.broadcast(factors, shapeOf(entries), {dim, dim + 1}), dim + 1);
  }
};

void checkResize(Call &c, int64_t from, int64_t to) {
  c.require(from > 0 && to > 0 && std::max(from, to) <= Evaluator::largestCount, "cannot resize ",
            from, " to ", to);
}

/// Windows that cover the dimension. A short one repeats its last entry, without weight.
Taps adaptiveWindows(int64_t from, int64_t to) {
  Taps taps;
  for (int64_t index : llvm::seq(to)) {
    int64_t first = index * from / to;
    int64_t length = ceilDiv((index + 1) * from, to) - first;
    for (int64_t tap : llvm::seq(ceilDiv(from, to) + 1))
      taps.add(first + std::min(tap, length - 1), tap < length ? 1.0 / length : 0);
  }
  return taps;
}

Rule adaptivePooling(Reduction kind, int64_t spatial) {
  return [=](Call &c) {
    Builder &b = c.b;
    Expr x = c.floats("self");
    int64_t dim = c.node.axis(-spatial, rankOf(x));
    Shape sizes = c.integers("output_size", spatial);
    if (kind == Reduction::Sum && llvm::all_of(sizes, [](int64_t size) { return size == 1; })) {
      Shape shape(shapeOf(x).drop_back(spatial));
      llvm::append_range(shape, sizes);
      return b.reshape(b.mean(x, dimRange(dim, rankOf(x))), shape);
    }
    for (int64_t size : sizes) {
      int64_t from = shapeOf(x)[dim];
      checkResize(c, from, size);
      if (from % size == 0) {
        Shape windows = withSize(shapeOf(x), dim, from / size);
        windows.insert(windows.begin() + dim, size);
        x = b.reshape(x, windows);
        x = kind == Reduction::Sum ? b.mean(x, dim + 1) : b.reduce(kind, x, dim + 1);
      } else {
        Taps taps = adaptiveWindows(from, size);
        x = kind == Reduction::Sum ? taps.apply(c, x, dim, size)
                                   : b.reduce(kind, taps.gather(c, x, dim, size), dim + 1);
      }
      ++dim;
    }
    return x;
  };
}

enum class Filter : uint8_t { Nearest, NearestExact, Linear, Cubic };

double cubic(double distance) {
  constexpr double a = -0.75;
  double d = std::abs(distance);
  return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : ((a * d - 5 * a) * d + 8 * a) * d - 4 * a;
}

/// `step` is in PyTorch's precision, which decides the nearest entry at a tie.
Taps resampling(Filter filter, int64_t from, int64_t to, double step, bool alignsCorners) {
  Taps taps;
  auto add = [&](double place, double weight) {
    taps.add(static_cast<int64_t>(std::clamp<double>(std::floor(place), 0, from - 1)), weight);
  };
  for (int64_t index : llvm::seq(to)) {
    auto at = static_cast<float>(index);
    if (filter == Filter::Nearest || filter == Filter::NearestExact) {
      add((filter == Filter::Nearest ? at : at + 0.5F) * static_cast<float>(step), 1);
      continue;
    }
    double center = alignsCorners ? at * step : (at + 0.5) * step - 0.5;
    int64_t reach = filter == Filter::Linear ? 1 : 2;
    for (int64_t tap : llvm::seq(1 - reach, 1 + reach)) {
      double place = std::floor(center) + tap;
      add(place, filter == Filter::Linear ? 1 - std::abs(center - place) : cubic(center - place));
    }
  }
  return taps;
}

Rule upsampling(Filter filter) {
  return [filter](Call &c) {
    Expr x = c.b.convert(c.self(), c.floatType());
    int64_t spatial = rankOf(x) - 2;
    SmallVector<double> scales = c.numbers("scale_factors");
    for (StringRef name : {"scales", "scales_d", "scales_h", "scales_w"})
      llvm::append_range(scales, c.numbers(name));
    c.require(spatial > 0 &&
                  (scales.empty() ? c.has("output_size") : std::ssize(scales) == spatial),
              "it needs a size or a scale for each dimension");
    bool aligns = c.flag("align_corners");
    for (int64_t axis : dimRange(0, spatial)) {
      int64_t dim = axis + 2;
      int64_t from = shapeOf(x)[dim];
      int64_t to = c.has("output_size")
                       ? c.integers("output_size", spatial)[axis]
                       : static_cast<int64_t>(std::clamp(from * scales[axis], 0.0, 1e9));
      checkResize(c, from, to);
      double step = aligns           ? (from - 1.0) / std::max(to - 1.0, 1.0)
                    : scales.empty() ? static_cast<double>(from) / to
                                     : 1 / scales[axis];
      Taps taps = resampling(filter, from, to,
                             c.floatType().isF64() ? step : static_cast<float>(step), aligns);
      x = std::ssize(taps.places) == to ? c.b.take(x, c.vector(taps.places), dim)
                                        : taps.apply(c, x, dim, to);
    }
    return c.b.convert(x, elementTypeOf(c.self()));
  };
}

/// torch.nn.functional.unfold: each window of an image as a column.
Value imageToColumns(Call &c) {
  Shape window = c.integers("kernel_size", 2);
  Shape dilation = c.integers("dilation", 2);
  Shape stride = c.integers("stride", 2);
  return batched(c, 2, [&](Expr x) {
    Builder &b = c.b;
    c.require(rankOf(x) == 4, "it needs images");
    x = c.onnx("Pad",
               {x, c.vector(bothSides(c.integers("padding", 2))), Value(), c.vector({2, 3})});
    for (int64_t axis : {1, 0}) {
      int64_t size = shapeOf(x)[axis + 2];
      c.require(window[axis] > 0 && stride[axis] > 0 && dilation[axis] > 0 &&
                    window[axis] - 1 <= (size - 1) / dilation[axis],
                "its window does not fit");
      Shape places{window[axis],
                   (size - 1 - (window[axis] - 1) * dilation[axis]) / stride[axis] + 1};
      x = b.take(x,
                 b.iota(places, 0) * b.integer(dilation[axis]) +
                     b.iota(places, 1) * b.integer(stride[axis]),
                 axis + 2);
    }
    return c.reshape(b.transpose(x, {0, 1, 2, 4, 3, 5}),
                     {shapeOf(x)[0], -1, shapeOf(x)[3] * shapeOf(x)[5]});
  });
}

} // namespace

void addSpatialOps(OpTable &table) {
  addRules(
      table,
      {
          {"conv1d conv2d conv3d convolution _convolution _convolution_mode",
           [](Call &c) { return convolve(c, c.flag("transposed")); }},
          {"conv_transpose1d conv_transpose2d conv_transpose3d",
           [](Call &c) { return convolve(c, /*isTransposed=*/true); }},
          {"upsample_nearest1d upsample_nearest2d upsample_nearest3d", upsampling(Filter::Nearest)},
          {"_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d",
           upsampling(Filter::NearestExact)},
          {"upsample_linear1d upsample_bilinear2d upsample_trilinear3d",
           upsampling(Filter::Linear)},
          {"upsample_bicubic2d", upsampling(Filter::Cubic)},
          {"im2col", imageToColumns},
      });
  for (int64_t n : {1, 2, 3})
    addRules(table, {
                        {text("max_pool", n, "d"), pooling("MaxPool", n)},
                        {text("max_pool", n, "d_with_indices"), pooling("MaxPool", n)},
                        {text("avg_pool", n, "d"), pooling("AveragePool", n)},
                        {text("adaptive_avg_pool", n, "d"), adaptivePooling(Reduction::Sum, n)},
                        {text("_adaptive_avg_pool", n, "d"), adaptivePooling(Reduction::Sum, n)},
                        {text("adaptive_max_pool", n, "d"), adaptivePooling(Reduction::Max, n)},
                    });
}

} // namespace acc::importer::aten
