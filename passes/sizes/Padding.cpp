#include "Padding.h"

namespace acc {

static Shape sizesOf(ArrayRef<Digit> digits) {
  return llvm::map_to_vector(digits, std::mem_fn(&Digit::size));
}

int64_t PaddedDim::size() const { return product(sizesOf(digits)); }

Shape sizesOf(ArrayRef<PaddedDim> dims) {
  return llvm::map_to_vector(dims, std::mem_fn(&PaddedDim::size));
}

SmallVector<Digit> digitsOf(ArrayRef<PaddedDim> dims) {
  SmallVector<Digit> digits;
  for (const PaddedDim &dim : dims)
    llvm::append_range(digits, dim.digits);
  return digits;
}

Dims varyingDims(ArrayRef<PaddedDim> dims) {
  return llvm::filter_to_vector(dimRange(0, std::ssize(dims)),
                                [&](int64_t dim) { return dims[dim].varies(); });
}

Expr PaddingBuilder::variable(int64_t number, Type element) {
  Type widest = isa<FloatType>(element) ? Type(getF64Type()) : getI64Type();
  return convert(scalar(variableName(number), widest), element);
}

Expr PaddingBuilder::extentOf(Digit digit) {
  return digit.varies() ? variable(digit.variable, getI64Type()) : integer(digit.size);
}

Expr PaddingBuilder::realIndices(const PaddedDim &dim) {
  if (!dim.varies())
    return iota(dim.size(), 0);
  Shape shape = sizesOf(dim.digits);
  Expr indices = iota(shape, 0);
  for (int64_t digit : dimRange(1, std::ssize(shape)))
    indices = indices * extentOf(dim.digits[digit]) + iota(shape, digit);
  return reshape(indices, dim.size());
}

Expr PaddingBuilder::placesOf(Expr indices, const PaddedDim &dim) {
  Expr places = fullLike(indices, 0);
  double stride = 1;
  for (Digit digit : llvm::reverse(llvm::drop_begin(dim.digits))) {
    Expr extent = convert(extentOf(digit), elementTypeOf(indices));
    places = remainder(indices, extent) * stride + places;
    indices = indices / extent;
    stride *= static_cast<double>(digit.size);
  }
  places = indices * stride + places;
  return minimum(maximum(places, 0.0), static_cast<double>(dim.size() - 1));
}

Padded PaddingBuilder::masked(Padded x, ArrayRef<int64_t> dims, std::optional<double> fill) {
  if (!fill && !x.isActive)
    return x;
  // With a dimension for each digit, the reshapes on either side cancel these.
  Value split = reshape(x.value, sizesOf(digitsOf(x.dims)));
  int64_t next = 0;
  for (auto [dim, padded] : llvm::enumerate(x.dims)) {
    for (Digit digit : padded.digits) {
      if (digit.varies() && llvm::is_contained(dims, dim))
        split = mask(split, next, extentOf(digit), fill);
      ++next;
    }
  }
  x.value = reshape(split, shapeOf(x.value));
  return x;
}

Padded PaddingBuilder::taken(Padded x, int64_t dim, Expr indices, const PaddedDim &to) {
  x.value = take(x.value, placesOf(indices, x.dims[dim]), dim);
  x.dims[dim] = to;
  // The padding repeats real entries, which must not get its gradient.
  return masked(std::move(x), dim, std::nullopt);
}

Padded PaddingBuilder::laidOut(Padded x, int64_t dim, const PaddedDim &to) {
  const PaddedDim &from = x.dims[dim];
  auto hasNoGaps = [](const PaddedDim &one) {
    return llvm::none_of(llvm::drop_begin(one.digits), std::mem_fn(&Digit::varies));
  };
  if (from.digits != to.digits && !(hasNoGaps(from) && hasNoGaps(to)))
    return taken(std::move(x), dim, realIndices(to), to);
  if (from.size() != to.size())
    x.value = resizeDim(x.value, dim, to.size());
  x.dims[dim] = to;
  return x;
}

} // namespace acc
