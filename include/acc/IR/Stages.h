// What a module records about the stages of a pipeline.
#pragma once

#include "acc/IR/Step.h"

namespace acc {

inline constexpr StringLiteral pipelineAxis = "pp";

namespace attr {
/// On a state: the one stage that holds it. All stages hold a state that has none.
/// On a module inside another: the stage that it is.
inline constexpr StringLiteral stage = "step.stage";
/// On a staggered loop: by how many turns the first half of its body runs ahead of the second.
inline constexpr StringLiteral lead = "step.lead";
/// On such a loop, once memory is planned: the offset of each frame. A frame holds what one turn's
/// first half leaves for its second, and the turns take them in rotation.
inline constexpr StringLiteral frames = "step.frames";
} // namespace attr

std::optional<int64_t> stageOf(Operation *stateOrModule);
void setStage(Operation *stateOrModule, int64_t stage);

/// The module of each stage, once a pipeline is split; otherwise the module itself.
SmallVector<ModuleOp> stagesOf(ModuleOp module);

/// Whether the state takes memory on the stage whose module it is in.
bool isHeld(StateOp state);

/// Gives each state of `module` the stage that it has in `example`.
void adoptStages(ModuleOp module, ModuleOp example);

inline bool isTransfer(Operation *op) { return isa_and_nonnull<SendOp, ReceiveOp>(op); }
/// What a send or a receive moves, and the stage at its other end.
ValueRange transferredBy(Operation *transfer);
int64_t peerOf(Operation *transfer);

/// The parts of a staggered loop's body, in order. Either transfer may be null.
struct Halves {
  ReceiveOp intake;
  SmallVector<Operation *> first, second;
  SendOp reply;

  explicit Halves(LoopOp loop);
};

/// A part of one turn of a staggered loop.
struct TurnPart {
  enum Kind : uint8_t { Intake, First, Second, Reply };
  Kind kind = Intake;
  int64_t turn = 0;
};

/// The order that is known as 1F1B. Where a gradient and an activation cross between two stages,
/// the activation goes first on both, or each would wait for the other.
SmallVector<TurnPart> staggeredOrder(int64_t turns, int64_t lead);

} // namespace acc
