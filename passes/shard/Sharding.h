// Partitioning along one mesh axis. Axes compose by doing it once for each.
#pragma once

#include "../Rewriting.h"

namespace acc {

/// Micro-batches are partitioned like devices, and then become the turns of a loop.
inline constexpr StringLiteral microAxis = "micro";

/// Gives each op `step.layouts` along the axis, from the splits of inputs and state and from
/// `step.shard` ops. An op that gets none keeps everything whole.
/// With `splitsSequence`, what lies between the split layers is then split along the sequence.
void propagateShardings(func::FuncOp function, StringAttr axis, bool splitsSequence = false);

/// The op's factors. Along `tensorAxis` the rows of a table are one too: each device looks up, or
/// adds to, those that it has.
std::optional<FactorRule> factorsAlong(Operation *op, StringRef axis);

/// The one dimension of a gather's or scatter's table of floats that its indices choose in.
std::optional<int64_t> indexedDim(Operation *op);

/// Marks attention, and with it the activations, as split along the sequence. Returns whether the
/// function has a sequence.
bool seedSequence(func::FuncOp function, StringAttr axis, int64_t devices, bool takesLimits);

namespace attr {
/// On attention, until `stripe-queries`: the axis that divides its queries.
inline constexpr StringLiteral striped = "step.striped";
} // namespace attr

/// The layouts that values are made in, and that their uses want.
struct Layouts {
  DenseMap<Value, Attribute> produced;
  DenseMap<OpOperand *, Attribute> wanted;
};

/// Those of the routed products among `ops`, whose experts the axis divides, and of the work on
/// their rows.
Layouts layOutExperts(ArrayRef<Operation *> ops, StringAttr axis, int64_t devices);

/// Adds an axis in front of the mesh. The first to be added is thus that of neighbouring ranks.
void declareAxis(ModuleOp module, StringAttr axis, int64_t devices);

/// Rewrites the function as one of `devices` runs it, with collectives where layouts differ.
void partition(func::FuncOp function, StringAttr axis, int64_t devices);

/// The scalar that holds a device's position along the axis.
std::string positionName(StringRef axis);

/// Splits dimension `dim` of every input among `devices`.
void splitInputs(func::FuncOp function, StringAttr axis, int64_t dim, int64_t devices);

/// An input's split along the axis, or null.
SplitAttr inputSplit(BlockArgument input, StringAttr axis);

/// Whether the op is a `step.shard` along the axis.
bool constrains(Operation *op, StringAttr axis);

/// The layout of a broadcast's input that gives its result `layout`.
Attribute layoutBeforeBroadcast(BroadcastOp op, SplitAttr layout);

} // namespace acc
