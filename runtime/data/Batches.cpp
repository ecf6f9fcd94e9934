#include "data/Batches.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"
#include "data/Scramble.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace acc::runtime {

int64_t permute(int64_t index, int64_t size, uint64_t key) {
  // A Feistel network permutes the next power of four. Following its cycles leads back into range.
  // Very narrow halves would mix poorly.
  constexpr uint64_t rounds = 8;
  uint64_t halfBits = std::max<uint64_t>(4, (std::bit_width(static_cast<uint64_t>(size)) + 1) / 2);
  uint64_t mask = (uint64_t{1} << halfBits) - 1;
  uint64_t value = index;
  do {
    uint64_t high = value >> halfBits;
    uint64_t low = value & mask;
    for (uint64_t round = 0; round < rounds; ++round)
      high = std::exchange(low, high ^ (scramble(key, low * rounds + round) & mask));
    value = high << halfBits | low;
  } while (std::cmp_greater_equal(value, size));
  return static_cast<int64_t>(value);
}

Batches::Batches(int64_t dataRows, const program::BatchLayout &layout, const Options &options)
    : dataRows(dataRows), batchRows(layout.rows), stepsPerEpoch(dataRows / batchRows),
      stepCount(options.steps.value_or(INT64_MAX)), shuffle(options.shuffle), seed(options.seed) {
  int64_t leftOver = options.dropLast ? 0 : dataRows % batchRows;
  if (leftOver > 0)
    ++stepsPerEpoch;
  if (stepsPerEpoch == 0)
    throw InputError(text("--drop-last leaves nothing to train on: the data has ", dataRows,
                          " rows, and a batch takes ", batchRows));

  if (options.epochs || !options.steps) {
    int64_t epochs = std::min(options.epochs.value_or(1), INT64_MAX / stepsPerEpoch);
    stepCount = std::min(stepCount, epochs * stepsPerEpoch);
  }
  if (leftOver > 0 && stepCount >= stepsPerEpoch && !layout.whyNoShortBatch.empty())
    throw InputError(text("the last batch would have ", leftOver, " of ", batchRows,
                          " rows, which this program cannot run: ", layout.whyNoShortBatch,
                          "; pass --drop-last, or compile with a --batch-size that divides ",
                          dataRows));
}

Batches::Batches(int64_t dataRows, int64_t batchRows)
    : dataRows(dataRows), batchRows(batchRows),
      stepsPerEpoch(dataRows / batchRows + (dataRows % batchRows > 0 ? 1 : 0)),
      stepCount(stepsPerEpoch) {}

Batches Batches::inOrder(int64_t dataRows, const program::BatchLayout &layout,
                         const std::string &source) {
  if (int64_t leftOver = dataRows % layout.rows; leftOver > 0 && !layout.whyNoShortBatch.empty())
    throw InputError(text("the last batch of ", source, " would have ", leftOver, " of ",
                          layout.rows,
                          " rows, which this program cannot run: ", layout.whyNoShortBatch,
                          "; compile with a --batch-size that divides ", dataRows));
  return {dataRows, layout.rows};
}

int64_t Batches::size(int64_t step) const {
  return std::min(batchRows, dataRows - (step - 1) % stepsPerEpoch * batchRows);
}

int64_t Batches::row(int64_t step, int64_t position) const {
  int64_t epoch = (step - 1) / stepsPerEpoch;
  int64_t index = (step - 1) % stepsPerEpoch * batchRows + position;
  return shuffle ? permute(index, dataRows, scramble(seed, epoch)) : index;
}

} // namespace acc::runtime
