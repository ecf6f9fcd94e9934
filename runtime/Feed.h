// What the host gives the device at each step: a rank's rows of the batch, and the scalars.
#pragma once

#include "Options.h"
#include "Shard.h"
#include "data/Batches.h"
#include "data/Dataset.h"

namespace acc::runtime {

class Feed {
public:
  /// The arguments outlive the feed.
  Feed(const program::Program &program, const Options &options, const Dataset &dataset,
       const Batches &batches, int64_t rank);

  /// Fills a copy of the program's `feed` region. The result depends on the step alone.
  void fill(int64_t step, std::span<std::byte> region) const;

private:
  void writeRows(const program::Input &input, int64_t step, std::byte *destination) const;
  void writeScalars(int64_t step, std::span<std::byte> region) const;

  const program::Program &program;
  const Options &options;
  const Dataset &dataset;
  const Batches &batches;
  int64_t rank;
  /// This rank's part of a micro-batch.
  Shard rows;
};

} // namespace acc::runtime
