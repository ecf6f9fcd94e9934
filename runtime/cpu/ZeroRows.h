// Padding reaches a product as rows of zeros, which it need not multiply.
#pragma once

#include "cpu/Matmul.h"

namespace acc::runtime::cpu {

/// As `multiply`, NaN included, but on the other rows alone if there are many such.
void multiplySkippingZeros(const Product &product);

} // namespace acc::runtime::cpu
