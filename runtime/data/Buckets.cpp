#include "data/Buckets.h"

#include <algorithm>

namespace acc::runtime {

static Dims longestIn(const Dataset &dataset, const Batches &batches, int64_t step) {
  Dims longest;
  for (int64_t position = 0; position < batches.size(step); ++position)
    for (const auto &[name, length] : dataset.lengthsOf(batches.row(step, position)))
      longest[name] = std::max(longest[name], length);
  return longest;
}

std::vector<Dims> chooseBuckets(const Dataset &dataset, const Batches &batches) {
  if (dataset.lengthsOf(0).empty())
    return {};
  int64_t epoch = std::max<int64_t>(1, dataset.rows() / batches.size(1));
  int64_t samples = std::min<int64_t>(epoch, 200);
  std::map<std::string, std::vector<int64_t>> lengths;
  for (int64_t sample = 0; sample < samples; ++sample)
    for (const auto &[name, length] : longestIn(dataset, batches, 1 + sample * epoch / samples))
      lengths[name].push_back(length);

  constexpr int64_t multiple = 16;
  constexpr double leastSaving = 0.2;
  std::vector<Dims> buckets{dataset.dims()};
  for (int64_t percentile : {95, 75, 50, 25}) {
    Dims bucket = buckets.back();
    bool pays = false;
    for (auto &[name, seen] : lengths) {
      auto chosen = seen.begin() + (samples - 1) * percentile / 100;
      std::ranges::nth_element(seen, chosen);
      int64_t length = (std::max<int64_t>(*chosen, 1) + multiple - 1) / multiple * multiple;
      pays = pays || length <= (1 - leastSaving) * bucket[name];
      bucket[name] = std::min(bucket[name], length);
    }
    if (pays)
      buckets.push_back(bucket);
  }
  return {buckets.begin() + 1, buckets.end()};
}

bool batchFits(const Dims &bucket, const Dataset &dataset, const Batches &batches, int64_t step) {
  return std::ranges::all_of(longestIn(dataset, batches, step), [&](const auto &needed) {
    return needed.second <= bucket.at(needed.first);
  });
}

} // namespace acc::runtime
