// How a convolution's tensors lie in the arena, for both back ends' libraries.
#pragma once

#include "acc/Program/Program.h"

#include <algorithm>

namespace acc::runtime {

inline program::Shape stridesOf(const program::Convolution &op, program::ConvolutionPart part) {
  program::Shape shape = part == program::ConvolutionPart::Input    ? op.inputShape
                         : part == program::ConvolutionPart::Filter ? op.filterShape
                                                                    : op.outputShape;
  if (!op.channelsLast)
    return program::denseStrides(shape);
  std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  program::Shape strides = program::denseStrides(shape);
  std::rotate(strides.begin() + 1, strides.end() - 1, strides.end());
  return strides;
}

} // namespace acc::runtime
