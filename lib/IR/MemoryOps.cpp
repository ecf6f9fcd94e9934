#include "Rules.h"

namespace acc {

FactorRule DequantizeOp::factors() { return FactorRule::aligned(*this); }

} // namespace acc
