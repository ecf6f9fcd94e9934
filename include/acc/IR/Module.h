// What a module records beside its ops: the names of its inputs and results, and its mesh.
#pragma once

#include "acc/IR/Step.h"
#include "acc/Program/Program.h"

namespace acc {

namespace attr {
/// On an argument or result: its name.
inline constexpr StringLiteral name = "step.name";
/// On an argument: for each dimension after the batch, its symbolic name or "".
inline constexpr StringLiteral dims = "step.dims";
/// On an argument: the input whose data stands in for missing data of its own.
inline constexpr StringLiteral fallback = "step.fallback";
/// On an argument: what it indexes, as dictionaries of `least`, `limit`, `ignored` and `subject`.
inline constexpr StringLiteral ranges = "step.ranges";
/// On an argument or result: its #step.split along each mesh axis.
inline constexpr StringLiteral splits = "step.splits";
/// On the function: the rows of a batch; the count and rows of its micro-batches, if there are
/// several; and why it cannot run a short batch, if it cannot.
inline constexpr StringLiteral rows = "step.rows";
inline constexpr StringLiteral microBatches = "step.micro_batches";
inline constexpr StringLiteral microRows = "step.micro_rows";
inline constexpr StringLiteral whyNoShortBatch = "step.why_no_short_batch";
/// On the function: the kind of loss, if the input `labels` was added for it.
inline constexpr StringLiteral loss = "step.loss";
/// On the function: how many of its first results are delivered before the call ends.
inline constexpr StringLiteral earlyResults = "step.early_results";
/// On the module: the loss, in words.
inline constexpr StringLiteral lossInWords = "step.loss_in_words";
/// On the function: why its inputs have no batch dimension, if they have none.
inline constexpr StringLiteral whyNoBatch = "step.why_no_batch";
/// On a result that is an output of the model: whether its dimension 0 follows the batch.
inline constexpr StringLiteral perRow = "step.per_row";
/// On the module: its #step.axis list.
inline constexpr StringLiteral mesh = "step.mesh";
/// On an op, between propagation and partitioning: its operands' layouts, then its results'.
inline constexpr StringLiteral layouts = "step.layouts";
/// On an op, once memory is planned: the #step.address of each result. On an argument and a state
/// likewise.
inline constexpr StringLiteral addresses = "step.addresses";
/// On a scan, once memory is planned: where each argument of its body lies.
inline constexpr StringLiteral bodyAddresses = "step.body_addresses";
/// On a library call, once memory is planned for CUDA: its scratch memory, as [offset, bytes].
inline constexpr StringLiteral workspace = "step.workspace";
/// On the module, once memory is planned: the `bytes` and the `host` memory of the function's own;
/// what its other `state` takes on the device; `feed` and `fetch`, as [offset, bytes]; and the
/// `workspace` in use at the peak, if any.
inline constexpr StringLiteral arena = "step.arena";
/// On the module, once memory is planned: the `kind`, `name` and `type` of each temporary that is
/// alive when they take the most.
inline constexpr StringLiteral peak = "step.peak";
/// Likewise: the bytes of the temporaries at each op of the function, a loop's body after the loop.
inline constexpr StringLiteral usage = "step.usage";
} // namespace attr

/// The module's first function: `forward` as imported, and then `train`, `evaluate`, `predict` or
/// `script`.
func::FuncOp mainFunction(ModuleOp module);
func::ReturnOp returnOf(func::FuncOp function);

StringRef inputName(BlockArgument input);
StringRef resultName(func::FuncOp function, unsigned index);
BlockArgument appendInput(func::FuncOp function, StringRef name, Type type);

struct NamedValue {
  std::string name;
  Value value;
  /// Set for an output of the model.
  std::optional<bool> perRow;
};
SmallVector<NamedValue> namedResults(func::FuncOp function);
void setResults(func::FuncOp function, ArrayRef<NamedValue> results);
void appendResult(func::FuncOp function, StringRef name, Value value);
/// The values of the function's `attr::earlyResults`.
OperandRange earlyResults(func::FuncOp function);
bool isEarlyResult(OpOperand &use);
/// Brings the function's type in line with its body.
void refreshType(func::FuncOp function);

int64_t integerAttr(Operation *op, StringRef name, int64_t absent);

/// How often a call of the function runs the op.
int64_t timesRun(Operation *op);

/// Whether dimension 0 of every input is the batch.
inline bool hasBatch(func::FuncOp function) { return !function->hasAttr(attr::whyNoBatch); }

std::vector<program::MeshAxis> meshOf(ModuleOp module);
/// 0 if the mesh has no such axis.
int64_t axisSize(ModuleOp module, StringRef axis);

SmallVector<SplitAttr> splitsIn(ArrayAttr splits);
/// The split along `axis`, or null.
SplitAttr splitAlong(ArrayAttr splits, StringRef axis);
ArrayAttr appendSplit(ArrayAttr splits, SplitAttr split);
/// The part of a state that one device keeps.
RankedTensorType localType(StateOp state);

/// The values that depend on a trainable parameter in a way that a gradient can follow.
DenseSet<Value> findActiveValues(func::FuncOp function);
/// Adds the values that the op makes from active ones, also in the body of a scan.
void spreadActivity(Operation *op, DenseSet<Value> &active);

/// Erases the ops whose results nothing needs.
void eraseDeadOps(Operation *root);

} // namespace acc
