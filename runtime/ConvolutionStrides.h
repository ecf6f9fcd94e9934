// How a convolution's tensors lie in the arena, for both back ends' libraries.
#pragma once

#include "acc/Program/Program.h"

#include <algorithm>

namespace acc::runtime {

/// The strides of a dense tensor, with its channels, dimension 1, either second or innermost.
inline program::Shape imageStrides(program::Shape shape, bool channelsLast) {
  if (!channelsLast)
    return program::denseStrides(shape);
  std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  program::Shape strides = program::denseStrides(shape);
  std::rotate(strides.begin() + 1, strides.end() - 1, strides.end());
  return strides;
}

inline program::Shape stridesOf(const program::Convolution &op, program::ConvolutionPart part) {
  if (part == program::ConvolutionPart::Filter)
    return imageStrides(op.filterShape, op.channelsLast);
  return imageStrides(part == program::ConvolutionPart::Input ? op.inputShape : op.outputShape,
                      op.channelsLast);
}

} // namespace acc::runtime
