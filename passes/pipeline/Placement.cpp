#include "Placement.h"

namespace acc {

Placement::Placement(ModuleOp module, int64_t devices)
    : devices(devices), function(mainFunction(module)), symbols(module) {
  for (StateOp state : module.getOps<StateOp>())
    if (state.getOwner() && !acc::stageOf(state))
      if (std::optional<int64_t> stage = acc::stageOf(symbols.lookup(*state.getOwner())))
        setStage(state, *stage);
  do {
    stages.clear();
    weights.clear();
    for (Operation *op : collect<Operation *>(function))
      place(op);
  } while (placeWrittenState());

  for (WriteOp write : function.getOps<WriteOp>()) {
    Operation *state = symbols.lookup(write.getState());
    for (int64_t device = 0; device < devices; ++device)
      if (deviceOf(acc::stageOf(state).value_or(device)) == device)
        run(write, device);
  }
  for (int64_t device = 0; device < devices; ++device)
    for (unsigned result : resultsOf(device))
      needed.insert({returnOf(function).getOperand(result), device});
  for (size_t next = 0; next < needed.size();) { // It grows meanwhile.
    auto [value, device] = needed[next++];
    need(value, device);
  }
  findMessages();
}

/// A tensor stays where its new value is computed, and a scalar is on all stages. Returns whether
/// any got a stage.
bool Placement::placeWrittenState() {
  bool any = false;
  for (WriteOp write : function.getOps<WriteOp>()) {
    Operation *state = symbols.lookup(write.getState());
    if (std::optional<int64_t> home = stageOf(beforeBroadcasts(write.getValue()));
        home && !acc::stageOf(state) && rankOf(write.getValue()) > 0) {
      setStage(state, *home);
      any = true;
    }
  }
  return any;
}

SmallVector<unsigned> Placement::resultsOf(int64_t device) const {
  SmallVector<unsigned> results;
  for (auto [index, result] : llvm::enumerate(namedResults(function)))
    if (device == 0 || !result.perRow)
      results.push_back(index);
  return results;
}

const Messages &Placement::before(Operation *op) const {
  static const Messages none;
  auto found = messages.find(op);
  return found != messages.end() ? found->second : none;
}

std::optional<int64_t> Placement::stageOf(Value value) const {
  auto found = stages.find(value);
  return found != stages.end() ? std::optional(found->second) : std::nullopt;
}

/// Operands seldom disagree outside the optimizer. A weight then stays put, or else the largest.
void Placement::place(Operation *op) {
  positions.try_emplace(op, positions.size());
  if (auto loop = dyn_cast<LoopOp>(op)) {
    for (auto [result, total] :
         llvm::zip(loop.getResults(), loop.getBody()->getTerminator()->getOperands()))
      if (std::optional<int64_t> home = stageOf(beforeBroadcasts(total)))
        stages[result] = *home;
    return;
  }
  auto placed = llvm::filter_to_vector(llvm::map_range(op->getOperands(), beforeBroadcasts),
                                       [&](Value x) { return stages.contains(x); });
  auto claimOf = [&](Value x) {
    return std::tuple(weights.contains(x), bytesOf(x), positions.lookup(x.getDefiningOp()));
  };
  std::optional<int64_t> home;
  if (auto read = dyn_cast<ReadOp>(op))
    home = acc::stageOf(symbols.lookup(read.getState()));
  else if (auto crossing = dyn_cast<ToStageOp>(op))
    home = static_cast<int64_t>(crossing.getTarget());
  else if (!placed.empty() && !isa<BroadcastOp>(op))
    home = stages[*llvm::max_element(placed,
                                     [&](Value x, Value y) { return claimOf(x) < claimOf(y); })];
  if (!home)
    return;
  bool isWeight = llvm::all_of(op->getOperands(), [&](Value x) {
    return weights.contains(beforeBroadcasts(x)) || splatOf(x);
  });
  for (Value result : op->getResults()) {
    stages[result] = *home;
    if (isWeight)
      weights.insert(result);
  }
}

void Placement::run(Operation *op, int64_t device) {
  if (!running.insert({op, device}).second)
    return;
  if (auto loop = dyn_cast<LoopOp>(op))
    return (void)needed.insert({loop.getResult(0), device});
  for (Value operand : op->getOperands())
    needed.insert({operand, device});
  if (isa<LoopOp>(op->getParentOp()))
    run(op->getParentOp(), device);
}

void Placement::need(Value value, int64_t device) {
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    if (auto loop = dyn_cast<LoopOp>(argument.getOwner()->getParentOp()))
      needed.insert({loop.getResult(argument.getArgNumber()), device});
    return;
  }
  if (int64_t home = homeOf(value, device); home != device)
    return (void)needed.insert({value, home});
  run(value.getDefiningOp(), device);
  if (auto loop = value.getDefiningOp<LoopOp>()) {
    unsigned index = cast<OpResult>(value).getResultNumber();
    needed.insert({loop.getOperand(index), device});
    needed.insert({loop.getBody()->getTerminator()->getOperand(index), device});
  }
}

/// A value is sent as late as can be, but not again in each turn of a loop that it is no part of.
void Placement::findMessages() {
  for (auto [value, device] : needed) {
    int64_t home = homeOf(value, device);
    Block *block = value.getParentBlock();
    if (home == device || block != &function.front())
      continue;
    Operation *first = block->getTerminator();
    for (Operation *user : value.getUsers())
      if (Operation *op = block->findAncestorOpInBlock(*user);
          runs(user, device) && op->isBeforeInBlock(first))
        first = op;
    messages[first][{home, device}].insert(value);
  }
}

} // namespace acc
