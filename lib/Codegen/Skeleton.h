// The loop nests that every generated kernel is one of, and what they share.
#pragma once

#include "Grid.h"

#include "acc/IR/Fusion.h"

#include <bit>

namespace acc::codegen {

/// A run of elements, as whole vectors and then single elements.
struct Run {
  int64_t lanes = 1;
  int64_t vectors = 0;
  int64_t leftOver = 0;

  Run(int64_t length, int64_t widest)
      : lanes(std::min(
            widest, static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(length, 1))))),
        vectors(length / lanes), leftOver(length % lanes) {}

  Index vectorAt(const Index &number) const { return number * lanes + Index{0, lanes > 1 ? 1 : 0}; }
  Index singleAt(const Index &number) const { return number + vectors * lanes; }
};

/// A kernel's function, with its arguments bound, for one of the skeletons to fill.
struct Frame {
  Frame(FusionOp fusion, const Target &target, ModuleOp module, const program::Kernel &kernel);

  /// The numbers of the results that satisfy `isWanted`.
  SmallVector<size_t> resultsWhere(function_ref<bool(Value)> isWanted) const;
  /// All loads come before the first store, so a result may lie over an input. Nothing is stored
  /// where `condition`, if given, is false.
  void storeResults(ArrayRef<size_t> which, const Index &position, Value condition = {});

  /// What each reduction starts from, as a vector.
  SmallVector<Value> identities(ArrayRef<ReduceOp> reductions, int64_t lanes);
  /// The totals, each joined by the element of its reduction's input at `position`.
  SmallVector<Value> accumulate(ArrayRef<ReduceOp> reductions, ValueRange totals,
                                const Index &position);

  /// Shares the vectors of `runs` runs among all workers.
  void forEachVector(int64_t runs, int64_t length, int64_t work,
                     function_ref<void(const Index &run, const Index &column)> visit);
  /// One pass of a row's workers over it, which reduces the row at `start`. Each column goes to the
  /// same worker in every pass.
  SmallVector<Value> passOverRow(const Run &run, function_ref<void(const Index &column)> visit,
                                 ArrayRef<ReduceOp> reductions = {}, const Index &start = {});

  FusionOp fusion;
  SmallVector<Value> results;
  ImplicitLocOpBuilder b;
  Elements elements;
  Indexer &indexer;
  std::unique_ptr<Grid> grid;
  SmallVector<Value> inputs, outputs;
  /// The most elements in a vector.
  int64_t widest;
};

/// Each element by itself.
void buildMap(Frame &frame);
/// Whether the kernel's one result is the transpose of an fp8 matrix, in whole tiles.
bool transposesFp8(Frame &frame);
/// A worker reads a tile by rows, turns it in its registers, and writes it by rows.
void buildTiles(Frame &frame);
/// A worker goes down a chunk of a column, and keeps its partial reductions in registers.
void buildColumns(Frame &frame);
/// A team passes over a row once for each reduction that the next depends on.
void buildRows(Frame &frame);
/// Each team owns a part of the table, and adds the updates that fall in it, in order. So no two
/// workers touch one element, and no atomics are needed.
void buildScatter(Frame &frame, ScatterOp op);
/// A worker goes along the dimension, with a vector of the dimensions inside it.
void buildCumulation(Frame &frame, CumulateOp op);
/// A worker finds where its tile of the result begins in the two runs, and merges from there.
void buildMerge(Frame &frame, MergeOp op);

} // namespace acc::codegen
