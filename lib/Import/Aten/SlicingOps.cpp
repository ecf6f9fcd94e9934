// Ops that cut, join and pad at places known when compiling.

#include "Call.h"

namespace acc::importer::aten {

namespace {

/// Every `step`th entry from `start` on, along one dimension.
struct Run {
  int64_t dim = 0, start = 0, count = 0, step = 1;

  Expr of(Builder &b, Value x) const {
    return b.sliceDim(x, dim, count > 0 ? start : 0, count, count > 1 ? step : 1);
  }
};

/// By Python's rules.
Run runBetween(Value x, int64_t dim, int64_t start, int64_t end, int64_t step = 1) {
  int64_t size = shapeOf(x)[dim];
  auto place = [&](int64_t index) {
    return std::clamp<int64_t>(index < 0 ? index + size : index, 0, size);
  };
  step = std::min(step, std::max<int64_t>(size, 1));
  return {dim, place(start), ceilDiv(std::max<int64_t>(place(end) - place(start), 0), step), step};
}

/// What `slice` or `narrow` takes.
Run slicedRun(Call &c) {
  Expr x = c.self();
  int64_t step = c.integer("step", 1);
  c.require(step > 0, "its step must be positive");
  Run run = runBetween(x, c.dim(x), c.integer("start", 0), c.integer("end", INT64_MAX), step);
  if (c.has("length")) {
    int64_t length = c.integer("length");
    c.require(length >= 0 && length <= run.count, "a length of ", length, " does not fit");
    run.count = length;
  }
  return run;
}

Run selectedRun(Call &c) {
  int64_t dim = c.dim(c.self());
  int64_t size = shapeOf(c.self())[dim];
  int64_t index = c.integer("index");
  c.require(index >= -size && index < size, "index ", index, " is outside an axis of ", size);
  return {dim, index < 0 ? index + size : index, 1};
}

Value slice(Call &c) {
  Run run = slicedRun(c);
  Expr part = run.of(c.b, c.self());
  // As in `table[:len(x)]`, whose rows are then the batch's.
  bool endsAtSize = c.has("end") && run.start == 0 && c.integer("end") == run.count;
  return endsAtSize ? c.node.sizedBy(part, run.dim, c.tensor("end"), 0) : part;
}

Value select(Call &c) {
  if (!c.node.scope.evaluator(c.tensor("index")))
    return c.onnx("Gather", {c.self(), c.tensor("index")},
                  integerAttribute("axis", c.integer("dim")));
  Run run = selectedRun(c);
  return c.squeeze(run.of(c.b, c.self()), run.dim);
}

/// `self`, with `part` in the place of the run.
Value replace(Call &c, const Run &run, Value part) {
  Builder &b = c.b;
  Expr x = c.self();
  ArrayRef<int64_t> shape = shapeOf(x);
  part = c.node.broadcastTo(b.convert(part, elementTypeOf(x)), withSize(shape, run.dim, run.count));
  if (run.count == 0 || run.count == shape[run.dim])
    return run.count == 0 ? x : part;
  // For a run that moves, the parts around it would have a form for each of the sizes 0 and 1.
  if (run.step == 1 && c.has("step") && (c.has("_describes") || c.has("_variables"))) {
    Expr place = b.iota(shape, run.dim);
    Value isInside =
        b.logicalAnd(place >= b.integer(run.start), place < b.integer(run.start + run.count));
    return b.select(isInside,
                    b.pad(part, withSize(Shape(shape.size(), 0), run.dim, run.start), shape), x);
  }
  if (run.step == 1 || run.count == 1)
    return c.concat({runBetween(x, run.dim, 0, run.start).of(b, x), part,
                     runBetween(x, run.dim, run.start + run.count, INT64_MAX).of(b, x)},
                    run.dim);
  Expr spaced = c.unsqueeze(part, run.dim + 1);
  spaced = b.reshape(b.broadcastTo(spaced, withSize(shapeOf(spaced), run.dim + 1, run.step)),
                     withSize(shape, run.dim, run.count * run.step));
  spaced = b.resizeDim(spaced, run.dim, shape[run.dim] - run.start);
  spaced = b.pad(spaced, withSize(Shape(shape.size(), 0), run.dim, run.start), shape);
  Expr offset = b.iota(shape, run.dim) - b.integer(run.start);
  Expr isInside = b.logicalAnd(offset >= 0.0, offset < b.integer(run.count * run.step));
  return b.select(b.logicalAnd(isInside, equal(b.remainder(offset, b.integer(run.step)), 0.0)),
                  spaced, x);
}

/// Parts that end at these places, and then at the end.
Value cutAt(Call &c, Dims ends) {
  Expr x = c.self();
  ends.push_back(INT64_MAX);
  c.require(std::ssize(ends) == c.node.proto.output_size(), "it has ", ends.size(),
            " parts at these sizes, but had ", c.node.proto.output_size(), " when it was saved");
  SmallVector<Value> parts;
  int64_t start = 0;
  for (int64_t end : ends)
    parts.push_back(runBetween(x, c.dim(x), std::exchange(start, end), end).of(c.b, x));
  return c.results(parts);
}

int64_t splitSize(Call &c) { return shapeOf(c.self())[c.dim(c.self())]; }

Value cutEvery(Call &c, int64_t size) {
  c.require(size > 0 && splitSize(c) / size <= c.node.proto.output_size(),
            "its number of parts differs from when it was saved");
  Dims ends;
  for (int64_t end = size; end < splitSize(c); end += size)
    ends.push_back(end);
  return cutAt(c, ends);
}

Value split(Call &c) {
  Shape sizes = c.integers(c.has("split_size") ? "split_size" : "split_sizes");
  if (sizes.size() == 1)
    return cutEvery(c, sizes.front());
  return c.results(c.node.call("Split", {c.self(), c.vector(sizes)},
                               integerAttribute("axis", c.integer("dim")),
                               static_cast<int>(sizes.size())));
}

Value chunk(Call &c) {
  int64_t chunks = c.integer("chunks");
  c.require(chunks > 0 && llvm::isInt<32>(chunks), "it needs a positive number of chunks");
  return cutEvery(c, ceilDiv(splitSize(c), chunks));
}

Value tensorSplit(Call &c) {
  if (!c.has("sections"))
    return cutAt(c, c.integers("indices"));
  int64_t parts = c.node.proto.output_size();
  Dims ends;
  for (int64_t done = 1; done < parts; ++done)
    ends.push_back(splitSize(c) / parts * done + std::min(done, splitSize(c) % parts));
  return cutAt(c, ends);
}

Value unbind(Call &c) {
  Expr x = c.self();
  c.require(splitSize(c) == c.node.proto.output_size(), "it has ", splitSize(c),
            " parts at these sizes, but had ", c.node.proto.output_size(), " when it was saved");
  return c.results(llvm::map_to_vector(dimRange(0, splitSize(c)), [&](int64_t index) -> Value {
    return c.squeeze(c.b.sliceDim(x, c.dim(x), index, 1), c.dim(x));
  }));
}

/// The argument `tensors`, in their common type.
SmallVector<Value> parts(Call &c) {
  SmallVector<Value> all = c.tensors("tensors");
  c.require(!all.empty() && !llvm::is_contained(all, Value()), "it has nothing to join");
  Type common = elementTypeOf(c.promote(llvm::map_to_vector(all, [&](Value part) -> Value {
                                 return c.b.full({}, elementTypeOf(part), 0);
                               })).front());
  for (Value &part : all)
    part = c.b.convert(part, common);
  return all;
}

Value stack(Call &c) {
  SmallVector<Value> all = parts(c);
  for (Value &part : all)
    part = c.unsqueeze(part, c.integer("dim"));
  return c.concat(all, c.integer("dim"));
}

Value flip(Call &c) {
  Expr x = c.self();
  for (int64_t dim : c.node.axes(c.integers("dims"), rankOf(x)))
    if (int64_t size = shapeOf(x)[dim]; size > 1)
      x = c.b.sliceDim(x, dim, size - 1, size, -1);
  return x;
}

Value roll(Call &c) {
  Dims dims = c.integers("dims");
  Expr x = dims.empty() ? c.reshape(c.self(), {-1}) : c.self();
  if (dims.empty())
    dims = {0};
  for (auto [axis, shift] : llvm::zip(dims, c.integers("shifts", std::ssize(dims)))) {
    int64_t dim = c.node.axis(axis, rankOf(x));
    if (int64_t cut = -(shift % std::max<int64_t>(shapeOf(x)[dim], 1)); cut != 0)
      x = c.concat(
          {runBetween(x, dim, cut, INT64_MAX).of(c.b, x), runBetween(x, dim, 0, cut).of(c.b, x)},
          dim);
  }
  return c.b.reshape(x, shapeOf(c.self()));
}

Value diff(Call &c) {
  SmallVector<Value> joined{c.optional("prepend"), c.self(), c.optional("append")};
  llvm::erase(joined, Value());
  for (Value &part : joined)
    part = c.b.convert(part, elementTypeOf(c.self()));
  Expr x = c.concat(joined, c.integer("dim"));
  int64_t dim = c.dim(x);
  for (int64_t left = std::min(c.integer("n"), shapeOf(x)[dim]); left > 0; --left)
    x = runBetween(x, dim, 1, INT64_MAX).of(c.b, x) - runBetween(x, dim, 0, -1).of(c.b, x);
  return x;
}

/// PyTorch lists the amounts in pairs, from the last dimension backwards.
Expr pad(Call &c, StringRef name, StringRef mode) {
  Shape pairs = c.integers(name);
  c.require(pairs.size() % 2 == 0, "it needs two amounts for each dimension");
  Shape amounts(pairs.size());
  Dims axes;
  for (int64_t pair : dimRange(0, std::ssize(pairs) / 2)) {
    axes.push_back(-1 - pair);
    amounts[pair] = pairs[2 * pair];
    amounts[pairs.size() / 2 + pair] = pairs[2 * pair + 1];
  }
  mode = mode == "replicate" ? "edge" : mode == "circular" ? "wrap" : mode;
  return c.onnx("Pad", {c.self(), c.vector(amounts), c.optional("value"), c.vector(axes)},
                wordAttribute("mode", mode));
}

} // namespace

void addSlicingOps(OpTable &table) {
  addRules(
      table,
      {
          {"slice slice_copy narrow", slice},
          {"select select_copy", select},
          {"slice_scatter", [](Call &c) { return replace(c, slicedRun(c), c.tensor("src")); }},
          {"select_scatter",
           [](Call &c) {
             Run run = selectedRun(c);
             return replace(c, run, c.unsqueeze(c.tensor("src"), run.dim));
           }},
          {"split split_with_sizes unsafe_split", split},
          {"chunk unsafe_chunk", chunk},
          {"tensor_split", tensorSplit},
          {"unbind", unbind},
          {"cat concat concatenate", [](Call &c) { return c.concat(parts(c), c.integer("dim")); }},
          {"hstack",
           [](Call &c) { return c.concat(parts(c), rankOf(parts(c).front()) > 1 ? 1 : 0); }},
          {"stack", stack},
          {"flip", flip},
          {"roll", roll},
          {"diff", diff},
          {"pad", [](Call &c) { return pad(c, "pad", c.word("mode")); }},
          {"constant_pad_nd", [](Call &c) { return pad(c, "pad", "constant"); }},
          {"reflection_pad1d reflection_pad2d reflection_pad3d",
           [](Call &c) { return pad(c, "padding", "reflect"); }},
          {"replication_pad1d replication_pad2d replication_pad3d",
           [](Call &c) { return pad(c, "padding", "replicate"); }},
      });
}

} // namespace acc::importer::aten
