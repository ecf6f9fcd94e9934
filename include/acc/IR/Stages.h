// What a module records about the stages of a pipeline.
#pragma once

#include "acc/IR/Step.h"

namespace acc {

inline constexpr StringLiteral pipelineAxis = "pp";

namespace attr {
/// On a state: the one stage that uses it. All stages hold a state that has none. If there are more
/// stages than devices along the axis, the devices take them in turn.
/// On a module inside another: the device that runs it.
inline constexpr StringLiteral stage = "step.stage";
/// On a loop over micro-batches: the order in which its tasks run. See `timetableOf`.
inline constexpr StringLiteral timetable = "step.timetable";
/// On a loop of one turn, which keeps a task apart from those before it until `inline-tasks`.
inline constexpr StringLiteral task = "step.task";
/// On a loop with a timetable, once memory is planned: for each turn, the offset of each buffer of
/// `Space::Frame`. A frame holds what one task leaves for later ones.
inline constexpr StringLiteral frames = "step.frames";
} // namespace attr

std::optional<int64_t> stageOf(Operation *stateOrModule);
void setStage(Operation *stateOrModule, int64_t stage);

/// The module of each stage, once a pipeline is split; otherwise the module itself.
SmallVector<ModuleOp> stagesOf(ModuleOp module);

/// The position along the axis of the devices that hold the state, unless all do.
std::optional<int64_t> holderOf(StateOp state);

/// Whether the state takes memory on the stage whose module it is in.
bool isHeld(StateOp state);

/// Gives each state of `module` the stage that it has in `example`.
void adoptStages(ModuleOp module, ModuleOp example);

inline bool isTransfer(Operation *op) { return isa_and_nonnull<SendOp, ReceiveOp>(op); }
/// What a send or a receive moves, and the stage at its other end.
ValueRange transferredBy(Operation *transfer);
int64_t peerOf(Operation *transfer);

/// One task, for one micro-batch. A transfer has two entries: it starts at the first, and is
/// awaited at the second.
struct TaskRun {
  int64_t task = 0, turn = 0;

  auto operator<=>(const TaskRun &) const = default;
};

/// Empty for an ordinary loop. The tasks of one turn start in the order of the body.
SmallVector<TaskRun> timetableOf(Operation *loop);
void setTimetable(LoopOp loop, ArrayRef<TaskRun> entries);

/// The ops of each task, from its `step.task` on. A transfer is alone in its task.
SmallVector<SmallVector<Operation *>> tasksOf(LoopOp loop);

} // namespace acc
