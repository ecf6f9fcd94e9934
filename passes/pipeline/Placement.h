// Which devices of a pipeline run each op of a function, and what must pass between them for that.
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

/// Values that one device sends to another, by [from, to].
using Messages = std::map<std::pair<int64_t, int64_t>, SetVector<Value>>;

class Placement {
public:
  /// Gives moments, and the values that a script keeps, their stages too.
  Placement(ModuleOp module, int64_t devices);

  /// The stage that computes the value. One that has none is computed by each that needs it.
  std::optional<int64_t> stageOf(Value value) const;
  int64_t deviceOf(int64_t stage) const { return stage % devices; }

  bool runs(Operation *op, int64_t device) const { return running.contains({op, device}); }
  /// Whether the device has a loop's carried value, which its result stands for.
  bool carries(Value result, int64_t device) const {
    return needed.contains({result, device}) && homeOf(result, device) == device;
  }
  /// The results of the function that the device returns.
  SmallVector<unsigned> resultsOf(int64_t device) const;
  /// What is sent just before an op of the function's own block. All devices take these in order.
  const Messages &before(Operation *op) const;

  int64_t devices;

private:
  /// The device from which `device` gets the value, which may be itself.
  int64_t homeOf(Value value, int64_t device) const {
    return deviceOf(stages.lookup_or(value, device));
  }
  void place(Operation *op);
  bool placeWrittenState();
  void run(Operation *op, int64_t device);
  void need(Value value, int64_t device);
  void findMessages();

  func::FuncOp function;
  SymbolTable symbols;
  DenseMap<Value, int64_t> stages;
  DenseSet<Value> weights;
  DenseMap<Operation *, int64_t> positions;
  DenseSet<std::pair<Operation *, int64_t>> running;
  SetVector<std::pair<Value, int64_t>> needed;
  DenseMap<Operation *, Messages> messages;
};

} // namespace acc
