// Which stages run each op of a function, and what must pass between them for that.
#pragma once

#include "../Rewriting.h"

#include "acc/IR/Stages.h"

#include <map>

namespace acc {

/// What a broadcast repeats. Only that crosses, since repeating it again costs nothing.
inline Value beforeBroadcasts(Value value) {
  while (auto broadcast = value.getDefiningOp<BroadcastOp>())
    value = broadcast.getInput();
  return value;
}

/// Values that one stage sends to another, by [from, to].
using Messages = std::map<std::pair<int64_t, int64_t>, SetVector<Value>>;

class Placement {
public:
  /// Gives moments, and the values that a script keeps, their stages too.
  Placement(ModuleOp module, int64_t stages);

  bool runs(Operation *op, int64_t stage) const { return running.contains({op, stage}); }
  /// Whether the stage has a loop's carried value, which its result stands for.
  bool carries(Value result, int64_t stage) const {
    return needed.contains({result, stage}) && homes.lookup_or(result, stage) == stage;
  }
  /// The results of the function that the stage returns.
  SmallVector<unsigned> resultsOf(int64_t stage) const;

  /// What is sent just before the op. All stages take these in the order of the function.
  const Messages &before(Operation *op) const;

  /// What passes between neighbours in each turn of the loop, if one sweep forward and one back
  /// bring every value where it is needed.
  std::optional<Messages> relaysIn(LoopOp loop) const;

private:
  std::optional<int64_t> homeOf(Value value) const;
  void place(Operation *op);
  bool placeWrittenState();
  void run(Operation *op, int64_t stage);
  void need(Value value, int64_t stage);
  void findMessages();

  func::FuncOp function;
  SymbolTable symbols;
  int64_t stages;
  /// A value that has none is computed by each stage that needs it.
  DenseMap<Value, int64_t> homes;
  DenseSet<Value> weights;
  DenseMap<Operation *, int64_t> positions;
  DenseSet<std::pair<Operation *, int64_t>> running;
  SetVector<std::pair<Value, int64_t>> needed;
  DenseMap<Operation *, Messages> messages;
};

} // namespace acc
