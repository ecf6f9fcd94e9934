// Which of the model's blocks an op belongs to. The mark lies on the op's location, which every
// rewrite passes on. A lost mark costs memory or arithmetic, and never makes a result wrong.
#pragma once

#include "acc/IR/MLIR.h"

namespace acc {

namespace attr {
/// On the module: how many blocks it recomputes, and into how many chunks its logits were cut.
inline constexpr StringLiteral recomputedBlocks = "step.recomputed_blocks";
inline constexpr StringLiteral logitChunks = "step.logit_chunks";
} // namespace attr

/// Blocks count from 0. These stand for the forward pass before and after them, and for the whole
/// backward pass.
inline constexpr int64_t beforeBlocks = -1, afterBlocks = -2, backwardPass = -3;

inline constexpr StringLiteral blockKey = "block";

inline Location inBlock(Location location, int64_t block) {
  mlir::Builder b(location.getContext());
  return b.getFusedLoc(location,
                       b.getDictionaryAttr(b.getNamedAttr(blockKey, b.getI64IntegerAttr(block))));
}

/// The latest mark.
inline std::optional<int64_t> blockOf(Location location) {
  std::optional<int64_t> block;
  location->walk([&](Location part) {
    auto fused = dyn_cast<FusedLocWith<DictionaryAttr>>(part);
    if (auto mark = fused ? fused.getMetadata().getAs<IntegerAttr>(blockKey) : nullptr)
      block = mark.getInt();
    return block ? WalkResult::interrupt() : WalkResult::advance();
  });
  return block;
}

/// The location for the gradient of an op at `forward`.
inline Location backwardOf(Location forward) {
  return blockOf(forward) ? inBlock(forward, backwardPass) : forward;
}

} // namespace acc
