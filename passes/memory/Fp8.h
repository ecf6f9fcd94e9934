// Rounding a tensor to fp8.
#pragma once

#include "acc/IR/Builder.h"

namespace acc {

/// A `step.dequantize` of `x` in the format, under a scale that fits its largest magnitude.
Value roundToFp8(Builder &b, Value x, FloatType format);

} // namespace acc
