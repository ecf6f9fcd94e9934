#include "acc/Program/Workspaces.h"
#include "check/Comparisons.h"
#include "device/ConvolutionStrides.h"

#include <array>
#include <numeric>

namespace acc::runtime::cuda {

using program::Convolution;
using program::ConvolutionPart;
using program::Shape;

std::vector<Convolution> smallVersionsOf(const Convolution &op) {
  Convolution small = op;
  int64_t channels = std::min<int64_t>(op.filterShape[1], 8);
  int64_t features = std::min<int64_t>(op.filterShape[0] / op.groups, 16);
  small.groups = std::min<int64_t>(op.groups, channels == 1 ? 8 : 2);
  small.inputShape[0] = small.outputShape[0] = 3;
  small.inputShape[1] = small.groups * channels;
  small.filterShape[0] = small.outputShape[1] = small.groups * features;
  small.filterShape[1] = channels;
  for (size_t space = 0; space < op.strides.size(); ++space) {
    int64_t window = op.dilations[space] * (op.filterShape[2 + space] - 1) + 1;
    // The last window may end before the input does.
    int64_t size = window + op.strides[space] * (op.strides.size() == 3 ? 1 : 4) + 1;
    small.inputShape[2 + space] = size;
    small.outputShape[2 + space] = (size + 2 * op.padding[space] - window) / op.strides[space] + 1;
  }
  return {small};
}

/// Steps to the next index in row-major order. False after the last.
static bool advance(Shape &index, const Shape &shape) {
  size_t dim = shape.size();
  while (dim > 0 && ++index[dim - 1] == shape[dim - 1])
    index[--dim] = 0;
  return dim > 0;
}

Finding compare(Convolution op, Bench &bench) {
  // All in the order of ConvolutionPart.
  std::array addresses{&op.input, &op.filter, &op.output};
  std::array shapes{op.inputShape, op.filterShape, op.outputShape};
  std::array<Numbers, 3> parts;
  std::array<Shape, 3> strides;
  auto computed = static_cast<size_t>(op.computed);
  for (size_t part = 0; part < parts.size(); ++part) {
    int64_t count = program::elementCount(shapes[part]);
    strides[part] = stridesOf(op, static_cast<ConvolutionPart>(part));
    *addresses[part] = part == computed ? bench.addResult(count, op.resultType)
                                        : bench.add(bench.random(count), op.operandType);
    parts[part] =
        part == computed ? Numbers(count) : bench.read(*addresses[part], count, op.operandType);
  }
  bench.call(op, program::leastWorkspaceBytes);

  // Each term joins an element of each tensor, and the computed one gains the others' product.
  Shape ofFeature = op.filterShape;
  ofFeature[0] = 1;
  std::array<Shape, 3> at{Shape(ofFeature.size()), Shape(ofFeature.size()),
                          Shape(ofFeature.size())};
  auto &[source, tap, place] = at;
  auto element = [&](size_t part) -> double & {
    return parts[part][std::inner_product(at[part].begin(), at[part].end(), strides[part].begin(),
                                          int64_t{0})];
  };
  Shape within(tap.size());
  for (bool hasPlace = true; hasPlace; hasPlace = advance(place, op.outputShape))
    for (bool hasTap = true; hasTap; hasTap = advance(within, ofFeature)) {
      tap = within;
      tap[0] = place[1];
      source[0] = place[0];
      source[1] = place[1] / (op.filterShape[0] / op.groups) * op.filterShape[1] + tap[1];
      bool isInside = true;
      for (size_t dim = 2; dim < source.size(); ++dim) {
        source[dim] = place[dim] * op.strides[dim - 2] + tap[dim] * op.dilations[dim - 2] -
                      op.padding[dim - 2];
        isInside &= source[dim] >= 0 && source[dim] < op.inputShape[dim];
      }
      if (isInside)
        element(computed) += element((computed + 1) % 3) * element((computed + 2) % 3);
    }
  // Winograd's method and the FFT lose a few more digits than a plain sum.
  constexpr double ofTransforms = 2e-4;
  const Numbers &wanted = parts[computed];
  return compareNumbers(bench.read(op.resultAddress(), std::ssize(wanted), op.resultType), wanted,
                        toleranceOf(op.resultType) + ofTransforms, "the result");
}

} // namespace acc::runtime::cuda
