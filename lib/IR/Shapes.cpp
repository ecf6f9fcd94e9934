#include "acc/IR/Shapes.h"

#include "acc/IR/Step.h"

#include <numeric>

namespace acc {

int64_t product(ArrayRef<int64_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies<>());
}

int64_t byteSize(Type element) { return ceilDiv(element.getIntOrFloatBitWidth(), 8); }

Dims dimRange(int64_t first, int64_t last) { return llvm::to_vector(llvm::seq(first, last)); }

Dims otherDims(ArrayRef<int64_t> dims, int64_t rank) {
  Dims others = dimRange(0, rank);
  llvm::erase_if(others, [&](int64_t dim) { return llvm::is_contained(dims, dim); });
  return others;
}

Shape pick(ArrayRef<int64_t> values, ArrayRef<int64_t> dims) {
  return llvm::map_to_vector(dims, [&](int64_t dim) { return values[dim]; });
}

Dims inverse(ArrayRef<int64_t> permutation) {
  Dims result(permutation.size());
  for (auto [position, dim] : llvm::enumerate(permutation))
    result[dim] = static_cast<int64_t>(position);
  return result;
}

Shape withSize(ArrayRef<int64_t> shape, int64_t dim, int64_t size) {
  Shape result(shape);
  result[dim] = size;
  return result;
}

Shape rowMajorStrides(ArrayRef<int64_t> shape) {
  Shape strides(shape.size(), 1);
  for (size_t dim = shape.size(); dim > 1; --dim)
    strides[dim - 2] = strides[dim - 1] * shape[dim - 1];
  return strides;
}

int64_t positionOf(ArrayRef<int64_t> index, ArrayRef<int64_t> shape) {
  int64_t position = 0;
  for (auto [coordinate, size] : llvm::zip(index, shape))
    position = position * size + coordinate;
  return position;
}

SmallVector<ReshapeGroup> reshapeGroups(ArrayRef<int64_t> from, ArrayRef<int64_t> to) {
  SmallVector<ReshapeGroup> groups;
  if (product(from) == 0)
    return groups;
  auto takeNext = [](ArrayRef<int64_t> shape, size_t &next, Dims &dims) -> int64_t {
    while (next < shape.size() && shape[next] == 1)
      ++next;
    if (next == shape.size())
      return 1;
    dims.push_back(static_cast<int64_t>(next));
    return shape[next++];
  };
  for (size_t nextFrom = 0, nextTo = 0;;) {
    ReshapeGroup group;
    int64_t fromCount = takeNext(from, nextFrom, group.from);
    int64_t toCount = takeNext(to, nextTo, group.to);
    if (group.from.empty())
      return groups;
    while (fromCount != toCount) {
      if (fromCount < toCount)
        fromCount *= takeNext(from, nextFrom, group.from);
      else
        toCount *= takeNext(to, nextTo, group.to);
    }
    groups.push_back(std::move(group));
  }
}

std::optional<int64_t> dimAfterReshape(ArrayRef<int64_t> from, ArrayRef<int64_t> to, int64_t dim) {
  for (const ReshapeGroup &group : reshapeGroups(from, to))
    if (group.from == Dims{dim} && group.to.size() == 1)
      return group.to.front();
  return std::nullopt;
}

StridedView StridedView::whole(Value base) {
  return {base, 0, Shape(shapeOf(base)), rowMajorStrides(shapeOf(base))};
}

bool StridedView::isContiguous() const {
  for (auto [size, stride, dense] : llvm::zip(shape, strides, rowMajorStrides(shape)))
    if (size > 1 && stride != dense)
      return false;
  return true;
}

std::optional<StridedView> StridedView::after(Operation *op) const {
  StridedView next{base, offset, Shape(shapeOf(op->getResult(0))), strides};
  if (auto transpose = dyn_cast<TransposeOp>(op)) {
    next.strides = pick(strides, transpose.getPermutation());
  } else if (auto slice = dyn_cast<SliceOp>(op)) {
    for (auto [stride, start, step] :
         llvm::zip(next.strides, slice.getStarts(), slice.getSteps())) {
      next.offset += start * stride;
      stride *= step;
    }
  } else if (auto view = dyn_cast<ViewOp>(op); view && isContiguous()) {
    next.offset += static_cast<int64_t>(view.getOffset());
    next.strides = Shape(view.getStrides());
  } else if (isa<ReshapeOp>(op)) {
    next.strides = rowMajorStrides(next.shape);
    for (const ReshapeGroup &group : reshapeGroups(shape, next.shape)) {
      for (auto [outer, inner] : llvm::zip(group.from, llvm::drop_begin(group.from)))
        if (strides[outer] != strides[inner] * shape[inner])
          return std::nullopt;
      int64_t stride = strides[group.from.back()];
      for (int64_t dim : llvm::reverse(group.to)) {
        next.strides[dim] = stride;
        stride *= next.shape[dim];
      }
    }
  } else {
    return std::nullopt;
  }
  return next;
}

std::optional<MatrixLayout> MatrixLayout::of(const StridedView &view) {
  if (view.shape[0] > 1 && view.strides[0] < 0)
    return std::nullopt;
  for (bool transposed : {false, true}) {
    int outer = transposed ? 2 : 1;
    int inner = transposed ? 1 : 2;
    int64_t leading = view.shape[outer] == 1 ? view.shape[inner] : view.strides[outer];
    if ((view.shape[inner] == 1 || view.strides[inner] == 1) && leading >= view.shape[inner])
      return MatrixLayout{transposed, leading};
  }
  return std::nullopt;
}

Einsum Einsum::parse(StringRef formula) {
  auto [operands, result] = formula.split("->");
  auto [lhs, rhs] = operands.split(',');
  return {lhs.str(), rhs.str(), result.str()};
}

std::string Einsum::str() const {
  std::string seen;
  auto rename = [&](std::string letters) {
    for (char &letter : letters) {
      if (seen.find(letter) == std::string::npos)
        seen += letter;
      letter = static_cast<char>('a' + seen.find(letter));
    }
    return letters;
  };
  std::string formula = rename(lhs) + ",";
  formula += rename(rhs) + "->";
  return formula + rename(result);
}

} // namespace acc
