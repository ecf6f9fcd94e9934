// What passes find out about the training step, and a run needs to know.
#pragma once

#include "acc/IR/MLIR.h"

namespace acc::attr {

/// On the module: the output that was taken for the loss only because it is a single number.
inline constexpr StringLiteral guessedLoss = "step.guessed_loss";
/// On the module: each micro-batch has statistics of its own, so their count changes the result.
inline constexpr StringLiteral microStatistics = "step.micro_statistics";

} // namespace acc::attr
