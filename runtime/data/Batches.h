// Which rows of the data each step takes. The mesh has no say in it.
#pragma once

#include "train/Options.h"

namespace acc::runtime {

/// A pseudo-random bijection of [0, size), computed without a table.
int64_t permute(int64_t index, int64_t size, uint64_t key);

class Batches {
public:
  /// Throws InputError if the program cannot run a batch that the options lead to.
  Batches(int64_t dataRows, const program::BatchLayout &layout, const Options &options);

  /// Every row once, in order, as evaluation and prediction take them. `source` names the data.
  static Batches inOrder(int64_t dataRows, const program::BatchLayout &layout,
                         const std::string &source);

  int64_t steps() const { return stepCount; }

  /// The rows in a step's batch. Steps count from 1.
  int64_t size(int64_t step) const;

  /// The row of the data at a position of a step's batch.
  int64_t row(int64_t step, int64_t position) const;

  /// The epochs that are done after a step, and the rows of the next that are.
  std::pair<int64_t, int64_t> positionAfter(int64_t step) const {
    return {step / stepsPerEpoch, step % stepsPerEpoch * batchRows};
  }

private:
  Batches(int64_t dataRows, int64_t batchRows);

  int64_t dataRows;
  int64_t batchRows;
  int64_t stepsPerEpoch;
  int64_t stepCount;
  bool shuffle = false;
  uint64_t seed = 0;
};

} // namespace acc::runtime
