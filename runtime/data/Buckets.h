// A program has static shapes. So rows of different lengths get a few programs, and each batch is
// padded for the shortest that holds it. The mesh and the count of steps have no say in that.
#pragma once

#include "data/Batches.h"
#include "data/Dataset.h"

namespace acc::runtime {

/// The sizes that are worth a program besides the dataset's own, from the longest down.
std::vector<Dims> chooseBuckets(const Dataset &dataset, const Batches &batches);

bool batchFits(const Dims &bucket, const Dataset &dataset, const Batches &batches, int64_t step);

} // namespace acc::runtime
