// 3x3 convolutions in 2x2 tiles of the output, with 16 products for each pair of channels where the
// direct way has 36. The transforms only add and halve, so the error stays near that of a direct
// sum. Larger tiles would lose digits.
#pragma once

#include "acc/Program/Program.h"
#include "device/Pages.h"

#include <cstddef>

namespace acc::runtime::cpu {

bool suitsWinograd(const program::Convolution &op);

void convolveByWinograd(const program::Convolution &op, std::byte *arena, Scratch &scratch);

} // namespace acc::runtime::cpu
