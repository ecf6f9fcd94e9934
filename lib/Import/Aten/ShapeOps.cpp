// Ops that read sizes, or rearrange all of a tensor.

#include "Call.h"

namespace acc::importer::aten {

namespace {

Value flatten(Call &c) {
  Expr x = c.self();
  if (rankOf(x) == 0)
    return c.reshape(x, {1});
  int64_t first = c.dim(x, "start_dim");
  int64_t last = c.dim(x, "end_dim");
  c.require(first <= last, "start_dim comes after end_dim");
  Shape shape(shapeOf(x).take_front(first));
  shape.push_back(product(shapeOf(x).slice(first, last - first + 1)));
  llvm::append_range(shape, shapeOf(x).drop_front(last + 1));
  return c.b.reshape(x, shape);
}

Value unflatten(Call &c) {
  Expr x = c.self();
  Shape shape(shapeOf(x).take_front(c.dim(x)));
  llvm::append_range(shape, c.integers("sizes"));
  llvm::append_range(shape, shapeOf(x).drop_front(c.dim(x) + 1));
  return c.reshape(x, shape);
}

Value squeeze(Call &c) {
  Expr x = c.self();
  Dims gone =
      llvm::filter_to_vector(c.reducedDims(x), [&](int64_t dim) { return shapeOf(x)[dim] == 1; });
  return c.b.reshape(x, pick(shapeOf(x), otherDims(gone, rankOf(x))));
}

Expr swapped(Call &c, int64_t first, int64_t second) {
  Expr x = c.self();
  Dims order = dimRange(0, rankOf(x));
  std::swap(order[c.node.axis(first, rankOf(x))], order[c.node.axis(second, rankOf(x))]);
  return c.b.transpose(x, order);
}

Value moveDims(Call &c) {
  Expr x = c.self();
  Dims sources = c.integers("source");
  Dims destinations = c.integers("destination", std::ssize(sources));
  Dims staying = otherDims(c.node.axes(sources, rankOf(x)), rankOf(x));
  Dims free = otherDims(c.node.axes(destinations, rankOf(x)), rankOf(x));
  Dims order(rankOf(x));
  for (auto [from, to] : llvm::zip(sources, destinations))
    order[c.node.axis(to, rankOf(x))] = c.node.axis(from, rankOf(x));
  for (auto [from, to] : llvm::zip(staying, free))
    order[to] = from;
  return c.b.transpose(x, order);
}

Value expand(Call &c) {
  // To ONNX it is 1, not -1, that keeps a size.
  Expr sizes = c.sizes("size");
  return c.onnx("Expand", {c.self(), c.b.select(sizes < 0.0, 1.0, sizes)});
}

Rule repeating(StringRef name) {
  return [name](Call &c) {
    Expr x = c.self();
    Expr counts = c.sizes(name);
    if (countOf(counts) < rankOf(x))
      counts = c.concat({c.vector(Shape(rankOf(x) - countOf(counts), 1)), counts}, 0);
    while (rankOf(x) < countOf(counts))
      x = c.unsqueeze(x, 0);
    return c.onnx("Tile", {x, counts});
  };
}

Value repeatInterleave(Call &c) {
  Expr x = c.has("dim") ? c.self() : c.reshape(c.self(), {-1});
  int64_t dim = c.has("dim") ? c.dim(x) : 0;
  Shape counts = c.integers("repeats");
  if (counts.size() != 1) {
    c.require(std::ssize(counts) == shapeOf(x)[dim], "it needs a count for each entry");
    Shape indices;
    for (auto [index, count] : llvm::enumerate(counts)) {
      c.require(count >= 0 && count <= Evaluator::largestCount - std::ssize(indices),
                "its counts are negative or too large");
      indices.append(count, static_cast<int64_t>(index));
    }
    return c.b.take(x, c.vector(indices), dim);
  }
  Expr spaced = c.unsqueeze(x, dim + 1);
  Shape shape = withSize(shapeOf(spaced), dim + 1, counts.front());
  checkShape(shape, "its result");
  Expr repeated = c.node.sizedBy(c.b.broadcastTo(spaced, shape), dim + 1, c.tensor("repeats"), 0);
  return c.b.reshape(repeated, withSize(shapeOf(x), dim, shape[dim] * counts.front()));
}

Value broadcastTensors(Call &c) {
  SmallVector<Value> all = c.tensors("tensors");
  SmallVector<Value> broadcast = all;
  for (Value &one : broadcast)
    for (Value other : all)
      if (shapeOf(one) != shapeOf(other))
        one = c.expandAs(one, other);
  return c.results(broadcast);
}

Value meshgrid(Call &c) {
  SmallVector<Value> axes = c.tensors("tensors");
  Dims places = dimRange(0, std::ssize(axes));
  if (c.word("indexing") == "xy" && axes.size() > 1)
    std::swap(places[0], places[1]);
  Shape shape = llvm::map_to_vector(places, [&](int64_t which) { return countOf(axes[which]); });
  checkShape(shape, "its result");
  for (auto [axis, place] : llvm::zip(axes, places))
    axis = c.b.broadcast(c.reshape(axis, {-1}), shape, place);
  return c.results(axes);
}

/// Sees the last three dimensions as `split`, puts those in `order`, and merges them as `merged`.
Expr rearrangeImage(Call &c, ArrayRef<int64_t> split, ArrayRef<int64_t> order,
                    ArrayRef<int64_t> merged) {
  Expr x = c.self();
  ArrayRef<int64_t> leading = shapeOf(x).drop_back(3);
  Dims permutation = dimRange(0, std::ssize(leading));
  for (int64_t dim : order)
    permutation.push_back(dim + std::ssize(leading));
  x = c.reshape(x, llvm::to_vector(llvm::concat<const int64_t>(leading, split)));
  return c.reshape(c.b.transpose(x, permutation),
                   llvm::to_vector(llvm::concat<const int64_t>(leading, merged)));
}

/// Channels, height, width, and a factor that is the argument `name`.
std::array<int64_t, 4> imageSizes(Call &c, StringRef name) {
  int64_t factor = c.integer(name);
  c.require(rankOf(c.self()) >= 3 && factor > 0 && llvm::isInt<16>(factor),
            "it needs an image and a positive ", name.str());
  ArrayRef<int64_t> image = shapeOf(c.self()).take_back(3);
  return {image[0], image[1], image[2], factor};
}

Value pixelShuffle(Call &c) {
  auto [channels, height, width, f] = imageSizes(c, "upscale_factor");
  return rearrangeImage(c, {channels / f / f, f, f, height, width}, {0, 3, 1, 4, 2},
                        {-1, height * f, width * f});
}

Value pixelUnshuffle(Call &c) {
  auto [channels, height, width, f] = imageSizes(c, "downscale_factor");
  return rearrangeImage(c, {channels, height / f, f, width / f, f}, {0, 2, 4, 1, 3},
                        {-1, height / f, width / f});
}

Value channelShuffle(Call &c) {
  c.require(rankOf(c.self()) == 4, "it needs a batch of images");
  auto [channels, height, width, groups] = imageSizes(c, "groups");
  return rearrangeImage(c, {groups, channels / groups, height, width}, {1, 0, 2, 3},
                        {channels, height, width});
}

Rule triangle(bool isUpper) {
  return [isUpper](Call &c) {
    return c.onnx("Trilu", {c.self(), c.tensor("diagonal")},
                  integerAttribute("upper", isUpper ? 1 : 0));
  };
}

} // namespace

void addShapeOps(OpTable &table) {
  addRules(
      table,
      {
          {"alias clone contiguous cpu lift_fresh lift_fresh_copy NumToTensor positive "
           "resolve_conj resolve_neg",
           [](Call &c) { return c.self(); }},
          {"size sym_size", [](Call &c) { return c.b.extent(c.self(), c.dim(c.self())); }},
          {"numel sym_numel", [](Call &c) { return c.onnx("Size", c.self()); }},
          {"view _unsafe_view view_copy",
           [](Call &c) {
             c.require(!c.has("dtype"), "a view as another type is not supported");
             return c.reshape(c.self(), c.integers("size"));
           }},
          {"reshape", [](Call &c) { return c.reshape(c.self(), c.integers("shape")); }},
          {"view_as reshape_as",
           [](Call &c) { return c.reshape(c.self(), shapeOf(c.tensor("other"))); }},
          {"ravel", [](Call &c) { return c.reshape(c.self(), {-1}); }},
          {"flatten", flatten},
          {"unflatten", unflatten},
          {"squeeze", squeeze},
          {"unsqueeze", [](Call &c) { return c.unsqueeze(c.self(), c.integer("dim")); }},
          {"permute",
           [](Call &c) {
             return c.onnx("Transpose", c.self(), integersAttribute("perm", c.integers("dims")));
           }},
          {"transpose swapdims",
           [](Call &c) { return swapped(c, c.integer("dim0"), c.integer("dim1")); }},
          {"swapaxes", [](Call &c) { return swapped(c, c.integer("axis0"), c.integer("axis1")); }},
          {"mT mH", [](Call &c) { return swapped(c, -2, -1); }},
          {"t numpy_T matrix_H", [](Call &c) { return c.onnx("Transpose", c.self()); }},
          {"movedim moveaxis", moveDims},
          {"expand broadcast_to", expand},
          {"expand_as", [](Call &c) { return c.expandAs(c.self(), c.tensor("other")); }},
          {"broadcast_tensors", broadcastTensors},
          {"meshgrid", meshgrid},
          {"repeat", repeating("repeats")},
          {"tile", repeating("dims")},
          {"repeat_interleave", repeatInterleave},
          {"pixel_shuffle", pixelShuffle},
          {"pixel_unshuffle", pixelUnshuffle},
          {"channel_shuffle", channelShuffle},
          {"triu", triangle(/*isUpper=*/true)},
          {"tril", triangle(/*isUpper=*/false)},
      });
}

} // namespace acc::importer::aten
