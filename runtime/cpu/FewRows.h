// A few rows times a large matrix, as in generating a token. Reading that matrix once is all the
// work there is, and oneDNN would first copy it into blocks.
#pragma once

#include "cpu/Matmul.h"

namespace acc::runtime::cpu {

bool hasFewRows(const Product &product);

/// Adds the product to what the result holds.
void addProductOfFewRows(const Product &product);

} // namespace acc::runtime::cpu
