// A grouped matmul without its library.
#pragma once

#include "acc/IR/Builder.h"

namespace acc {

/// Pads each group to whole tiles of rows, and multiplies the tiles as a batch. However the rows
/// are grouped, that takes at most twice as many tiles as there are groups.
Value multiplyByTiles(Builder &b, GroupedMatmulOp op);

} // namespace acc
