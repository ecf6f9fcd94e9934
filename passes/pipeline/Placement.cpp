#include "Placement.h"

namespace acc {

Placement::Placement(ModuleOp module, int64_t stages)
    : function(mainFunction(module)), symbols(module), stages(stages) {
  for (StateOp state : module.getOps<StateOp>())
    if (state.getOwner() && !stageOf(state))
      if (std::optional<int64_t> stage = stageOf(symbols.lookup(*state.getOwner())))
        setStage(state, *stage);
  do {
    homes.clear();
    weights.clear();
    for (Operation *op : collect<Operation *>(function))
      place(op);
  } while (placeWrittenState());

  for (WriteOp write : function.getOps<WriteOp>()) {
    Operation *state = symbols.lookup(write.getState());
    for (int64_t stage = 0; stage < stages; ++stage)
      if (stageOf(state).value_or(stage) == stage)
        run(write, stage);
  }
  for (int64_t stage = 0; stage < stages; ++stage)
    for (unsigned result : resultsOf(stage))
      needed.insert({returnOf(function).getOperand(result), stage});
  for (size_t next = 0; next < needed.size();) { // It grows meanwhile.
    auto [value, stage] = needed[next++];
    need(value, stage);
  }
  findMessages();
}

/// A tensor stays where its new value is computed, and a scalar is on all stages. Returns whether
/// any got a stage.
bool Placement::placeWrittenState() {
  bool any = false;
  for (WriteOp write : function.getOps<WriteOp>()) {
    Operation *state = symbols.lookup(write.getState());
    if (std::optional<int64_t> home = homeOf(write.getValue());
        home && !stageOf(state) && rankOf(write.getValue()) > 0) {
      setStage(state, *home);
      any = true;
    }
  }
  return any;
}

SmallVector<unsigned> Placement::resultsOf(int64_t stage) const {
  SmallVector<unsigned> results;
  for (auto [index, result] : llvm::enumerate(namedResults(function)))
    if (stage == 0 || !result.perRow)
      results.push_back(index);
  return results;
}

const Messages &Placement::before(Operation *op) const {
  static const Messages none;
  auto found = messages.find(op);
  return found != messages.end() ? found->second : none;
}

std::optional<int64_t> Placement::homeOf(Value value) const {
  auto found = homes.find(beforeBroadcasts(value));
  return found != homes.end() ? std::optional(found->second) : std::nullopt;
}

/// Operands seldom disagree outside the optimizer. A weight then stays put, or else the largest.
void Placement::place(Operation *op) {
  positions.try_emplace(op, positions.size());
  if (auto loop = dyn_cast<LoopOp>(op)) {
    for (auto [result, total] :
         llvm::zip(loop.getResults(), loop.getBody()->getTerminator()->getOperands()))
      if (std::optional<int64_t> home = homeOf(total))
        homes[result] = *home;
    return;
  }
  auto placed = llvm::filter_to_vector(llvm::map_range(op->getOperands(), beforeBroadcasts),
                                       [&](Value x) { return homes.contains(x); });
  auto claimOf = [&](Value x) {
    return std::tuple(weights.contains(x), bytesOf(x), positions.lookup(x.getDefiningOp()));
  };
  std::optional<int64_t> home;
  if (auto read = dyn_cast<ReadOp>(op))
    home = stageOf(symbols.lookup(read.getState()));
  else if (auto crossing = dyn_cast<ToStageOp>(op))
    home = static_cast<int64_t>(crossing.getTarget());
  else if (!placed.empty() && !isa<BroadcastOp>(op))
    home = homes[*llvm::max_element(placed,
                                    [&](Value x, Value y) { return claimOf(x) < claimOf(y); })];
  if (!home)
    return;
  bool isWeight = llvm::all_of(op->getOperands(), [&](Value x) {
    return weights.contains(beforeBroadcasts(x)) || splatOf(x);
  });
  for (Value result : op->getResults()) {
    homes[result] = *home;
    if (isWeight)
      weights.insert(result);
  }
}

void Placement::run(Operation *op, int64_t stage) {
  if (!running.insert({op, stage}).second)
    return;
  if (auto loop = dyn_cast<LoopOp>(op))
    return (void)needed.insert({loop.getResult(0), stage});
  for (Value operand : op->getOperands())
    needed.insert({operand, stage});
  if (isa<LoopOp>(op->getParentOp()))
    run(op->getParentOp(), stage);
}

void Placement::need(Value value, int64_t stage) {
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    if (auto loop = dyn_cast<LoopOp>(argument.getOwner()->getParentOp()))
      needed.insert({loop.getResult(argument.getArgNumber()), stage});
    return;
  }
  if (int64_t home = homes.lookup_or(value, stage); home != stage)
    return (void)needed.insert({value, home});
  run(value.getDefiningOp(), stage);
  if (auto loop = value.getDefiningOp<LoopOp>()) {
    unsigned index = cast<OpResult>(value).getResultNumber();
    needed.insert({loop.getOperand(index), stage});
    needed.insert({loop.getBody()->getTerminator()->getOperand(index), stage});
  }
}

/// A value is sent as late as can be, but not again in each turn of a loop that it is no part of.
void Placement::findMessages() {
  for (auto [value, stage] : needed) {
    int64_t home = homes.lookup_or(value, stage);
    if (home == stage)
      continue;
    Block *block = value.getParentBlock();
    Operation *first = block->getTerminator();
    for (Operation *user : value.getUsers())
      if (Operation *op = block->findAncestorOpInBlock(*user);
          runs(user, stage) && op->isBeforeInBlock(first))
        first = op;
    messages[first][{home, stage}].insert(value);
  }
}

std::optional<Messages> Placement::relaysIn(LoopOp loop) const {
  // Stage s has its forward pass at time s, and its backward pass at the time mirrored at the last.
  int64_t lastTime = 2 * (stages - 1);
  DenseMap<Value, int64_t> times;
  Messages relays;
  for (Operation &op : *loop.getBody()) {
    int64_t time = 0;
    for (Value operand : op.getOperands())
      time = std::max(time, times.lookup(operand));
    if (op.getNumResults() > 0 && homes.contains(op.getResult(0))) {
      int64_t home = homes.lookup(op.getResult(0));
      if (time > lastTime - home)
        return std::nullopt;
      time = time <= home ? home : lastTime - home;
    }
    for (Value result : op.getResults())
      times[result] = time;
    for (const auto &[route, values] : before(&op))
      for (int64_t at = route.first, step = route.second > at ? 1 : -1; at != route.second;
           at += step)
        relays[{at, at + step}].set_union(values);
  }
  return relays;
}

} // namespace acc
