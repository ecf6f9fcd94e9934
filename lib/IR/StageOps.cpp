#include "Rules.h"

#include "acc/IR/Module.h"
#include "acc/IR/Stages.h"

namespace acc {

/// It is not linear to the partitioner, so that each stage finishes its own sums before they cross.
FactorRule ToStageOp::factors() { return FactorRule::aligned(*this); }

Value ToStageOp::gradient(Builder &b, unsigned operand, Expr g) {
  return b.make<ToStageOp>(g, getTarget(), getSource());
}

std::optional<int64_t> stageOf(Operation *stateOrModule) {
  auto stage = stateOrModule->getAttrOfType<IntegerAttr>(attr::stage);
  return stage ? std::optional(stage.getInt()) : std::nullopt;
}

void setStage(Operation *stateOrModule, int64_t stage) {
  stateOrModule->setAttr(attr::stage, OpBuilder(stateOrModule).getI64IntegerAttr(stage));
}

SmallVector<ModuleOp> stagesOf(ModuleOp module) {
  SmallVector<ModuleOp> stages(module.getOps<ModuleOp>());
  return stages.empty() ? SmallVector{module} : stages;
}

std::optional<int64_t> holderOf(StateOp state) {
  int64_t devices = axisSize(state->getParentOfType<ModuleOp>(), pipelineAxis);
  std::optional<int64_t> stage = stageOf(state);
  return stage && devices > 0 ? std::optional(*stage % devices) : stage;
}

bool isHeld(StateOp state) {
  std::optional<int64_t> own = stageOf(state->getParentOp());
  return !own || holderOf(state).value_or(*own) == *own;
}

void adoptStages(ModuleOp module, ModuleOp example) {
  SymbolTable examples(stagesOf(example).front());
  for (StateOp state : module.getOps<StateOp>())
    if (Operation *same = examples.lookup(state.getSymName()))
      if (std::optional<int64_t> stage = stageOf(same))
        setStage(state, *stage);
}

ValueRange transferredBy(Operation *transfer) {
  if (auto send = dyn_cast<SendOp>(transfer))
    return send.getValues();
  return cast<ReceiveOp>(transfer).getValues();
}

int64_t peerOf(Operation *transfer) { return integerAttr(transfer, "peer", 0); }

SmallVector<TaskRun> timetableOf(Operation *loop) {
  SmallVector<TaskRun> entries;
  if (auto numbers = loop->getAttrOfType<DenseI64ArrayAttr>(attr::timetable))
    for (int64_t index = 0; index < numbers.size(); index += 2)
      entries.push_back({numbers[index], numbers[index + 1]});
  return entries;
}

void setTimetable(LoopOp loop, ArrayRef<TaskRun> entries) {
  Dims numbers;
  for (TaskRun entry : entries)
    numbers.append({entry.task, entry.turn});
  loop->setAttr(attr::timetable, DenseI64ArrayAttr::get(loop.getContext(), numbers));
}

SmallVector<SmallVector<Operation *>> tasksOf(LoopOp loop) {
  SmallVector<SmallVector<Operation *>> tasks;
  for (Operation &op : loop.getBody()->without_terminator())
    (isa<TaskOp>(op) ? tasks.emplace_back() : tasks.back()).push_back(&op);
  return tasks;
}

} // namespace acc
