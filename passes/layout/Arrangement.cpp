#include "Arrangement.h"

namespace acc {

namespace {

/// Elements that are consecutive in row-major order, and evenly spaced in memory.
struct Run {
  int64_t size = 1;
  int64_t stride = 1;

  bool operator==(const Run &) const = default;
};

/// The longest runs, outermost first. They depend on nothing but the elements' places.
SmallVector<Run> runsOf(const Arrangement &arrangement) {
  Shape strides = pick(rowMajorStrides(arrangement.storedShape()), inverse(arrangement.order));
  SmallVector<Run> runs;
  for (auto [size, stride] : llvm::zip(arrangement.pieces, strides)) {
    if (size == 1)
      continue;
    if (!runs.empty() && runs.back().stride == size * stride)
      runs.back() = {runs.back().size * size, stride};
    else
      runs.push_back({size, stride});
  }
  return runs;
}

} // namespace

Arrangement Arrangement::rowMajor(ArrayRef<int64_t> shape) {
  return {Shape(shape), dimRange(0, std::ssize(shape))};
}

Arrangement Arrangement::channelsLast(ArrayRef<int64_t> shape) {
  Arrangement result = rowMajor(shape);
  if (shape.size() > 2)
    std::rotate(result.order.begin() + 1, result.order.begin() + 2, result.order.end());
  return result;
}

bool Arrangement::agreesWith(const Arrangement &other) const {
  return runsOf(*this) == runsOf(other);
}

std::optional<Arrangement> Arrangement::fittedTo(ArrayRef<int64_t> shape) const {
  // Dimensions of size 1 could lie anywhere. Those of an image lie as they do in larger ones.
  if (agreesWith(channelsLast(shape)))
    return channelsLast(shape);

  SmallVector<Run> runs = runsOf(*this);
  Run *run = runs.begin();
  Shape sizes;
  Shape strides;
  for (int64_t left : shape) {
    if (left == 1) {
      sizes.push_back(1);
      strides.push_back(INT64_MAX - std::ssize(strides));
    }
    while (left > 1) {
      int64_t size = std::min(left, run->size);
      if (left % size != 0 || run->size % size != 0)
        return std::nullopt;
      left /= size;
      run->size /= size;
      sizes.push_back(size);
      strides.push_back(run->stride * run->size);
      run += run->size == 1 ? 1 : 0;
    }
  }
  Arrangement fitted = rowMajor(sizes);
  llvm::sort(fitted.order, [&](int64_t a, int64_t b) { return strides[a] > strides[b]; });
  return fitted;
}

Dims Arrangement::piecesOf(ArrayRef<int64_t> shape, ArrayRef<int64_t> dims) const {
  SmallVector<Dims> ofDim(shape.size());
  int64_t next = 0;
  for (auto [own, size] : llvm::zip(ofDim, shape))
    while (own.empty() || product(pick(pieces, own)) < size)
      own.push_back(next++);
  Dims found;
  for (int64_t dim : dims)
    llvm::append_range(found, ofDim[dim]);
  return found;
}

Arrangement Arrangement::restrictedTo(ArrayRef<int64_t> chosen) const {
  Arrangement result{pick(pieces, chosen), {}};
  for (int64_t piece : order)
    if (const auto *found = llvm::find(chosen, piece); found != chosen.end())
      result.order.push_back(found - chosen.begin());
  return result;
}

Value Arrangement::store(Builder &b, Value x) const {
  return isRowMajor() ? b.reshape(x, storedShape()) : b.transpose(b.reshape(x, pieces), order);
}

Value Arrangement::restore(Builder &b, Value stored, ArrayRef<int64_t> shape) const {
  if (!isRowMajor())
    stored = b.transpose(b.reshape(stored, storedShape()), inverse(order));
  return b.reshape(stored, shape);
}

} // namespace acc
