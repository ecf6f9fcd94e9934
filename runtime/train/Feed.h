// What the host gives the device at each step: a rank's rows of the batch, and the scalars.
#pragma once

#include "data/Batches.h"
#include "data/Dataset.h"
#include "state/Shard.h"
#include "train/Options.h"

namespace acc::runtime {

class Feed {
public:
  /// The arguments outlive the feed.
  Feed(const program::Function &function, const Dataset &dataset, const Batches &batches,
       const Options &options, std::span<const program::MeshAxis> mesh, int64_t rank);

  /// Fills a copy of the function's `feed` region. The result depends on the step alone.
  void fill(int64_t step, std::span<std::byte> region) const;
  /// Sets the schedule in a filled region back by the steps that are known to have been skipped.
  void writeScalars(int64_t step, int64_t knownSkips, std::span<std::byte> region) const;

  /// The rank has a slot for each of its rows, micro-batch after micro-batch.
  int64_t slots() const { return function.batch.microBatches * function.batch.localRows; }
  /// The position in the step's batch of a slot's row, unless the slot is padding.
  std::optional<int64_t> positionOf(int64_t step, int64_t slot) const;
  /// Of the ranks that are fed the same rows, exactly one owns them.
  bool ownsRows() const { return rows.owner; }

  const program::Function &function;
  const Batches &batches;

private:
  void writeRows(const program::Input &input, int64_t step, std::byte *destination) const;

  const Dataset &dataset;
  const Options &options;
  std::span<const program::MeshAxis> mesh;
  int64_t rank;
  /// This rank's part of a micro-batch.
  Shard rows;
};

/// Calls the feed's function for steps `first` to `last`, with the next batch always loading. After
/// SIGTERM it throws Stopped, once every call that has begun is received.
void callSteps(Device &device, const Feed &feed, int64_t first, int64_t last,
               const std::function<void(int64_t step, const Fetched &)> &receive);

} // namespace acc::runtime
