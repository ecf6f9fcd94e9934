// Matrix products in AVX2, where oneDNN's are slower and need another pass for a bias.
#pragma once

#include "cpu/Matmul.h"

namespace acc::runtime::cpu {

/// Whether this processor has AVX2 and nothing wider, and the product is large enough to pack.
bool suitsPacking(const Product &product);

/// Needs AVX2 and FMA, and no size of 0. The bits do not depend on the count of threads.
void multiplyPacked(const Product &product);

} // namespace acc::runtime::cpu
