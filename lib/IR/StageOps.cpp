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

bool isHeld(StateOp state) {
  std::optional<int64_t> own = stageOf(state->getParentOp());
  return !own || stageOf(state).value_or(*own) == *own;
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

Halves::Halves(LoopOp loop) {
  int64_t own = stageOf(loop->getParentOfType<ModuleOp>()).value_or(0);
  for (Operation &op : loop.getBody()->without_terminator()) {
    if (isTransfer(&op) && peerOf(&op) < own && isa<ReceiveOp>(op))
      intake = cast<ReceiveOp>(op);
    else if (isTransfer(&op) && peerOf(&op) < own)
      reply = cast<SendOp>(op);
    else
      (isa<ReceiveOp>(op) || !second.empty() ? second : first).push_back(&op);
  }
}

SmallVector<TurnPart> staggeredOrder(int64_t turns, int64_t lead) {
  SmallVector<TurnPart> order;
  auto add = [&](TurnPart::Kind kind, int64_t turn) {
    if (turn >= 0 && turn < turns)
      order.push_back({kind, turn});
  };
  for (int64_t ahead = 0; ahead <= turns + lead; ++ahead) {
    add(TurnPart::Intake, ahead);
    add(TurnPart::Reply, ahead - lead - 1);
    add(TurnPart::First, ahead);
    add(TurnPart::Second, ahead - lead);
  }
  return order;
}

} // namespace acc
