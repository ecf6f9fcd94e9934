// Made-up data that suits any program, for trying it out and for timing it.
#include "acc/Support/Error.h"
#include "acc/Support/Hash.h"
#include "acc/Support/Text.h"
#include "data/Dataset.h"
#include "data/Scramble.h"

#include <algorithm>

namespace acc::runtime {

using program::Input;

namespace {

constexpr int64_t batchesPerEpoch = 100;

template <typename Value>
void writeRow(Element element, const Input &input, std::byte *destination,
              const std::invocable<int64_t> auto &valueAt) {
  std::vector<Value> values(program::elementCount(input.rowShape));
  for (int64_t i = 0; i < std::ssize(values); ++i)
    values[i] = valueAt(i);
  std::string_view bytes(reinterpret_cast<const char *>(values.data()),
                         values.size() * sizeof(Value));
  if (auto value = convert(element, bytes, elementOf(input.type), destination))
    throw InputError(text("the input '", input.name, "' cannot hold the index ", *value));
}

class SyntheticDataset final : public Dataset {
public:
  SyntheticDataset(const program::Function &function, uint64_t seed)
      : count(function.batch.whyNoBatch.empty() ? function.batch.rows * batchesPerEpoch : 1),
        sizes(compiledDims(function.inputs)), seed(seed) {}

  int64_t rows() const override { return count; }
  Dims dims() const override { return sizes; }

  void check(std::span<const Input> inputs) const override {
    for (const Input &input : inputs)
      if (auto [least, limit] = allowedValues(input); least >= limit)
        throw InputError(text("no value of the input '", input.name, "' is a valid index"));
  }

  void readRow(const Input &input, int64_t row, std::byte *destination) const override {
    uint64_t key = scramble(scramble(seed, hashBytes(input.name)), row);
    if (isFloat(elementOf(input.type))) {
      // In [0, 1), which serves as a probability too.
      writeRow<float>(Element::F32, input, destination, [&](int64_t i) {
        return static_cast<float>(scramble(key, i) >> 40U) * 0x1p-24F;
      });
      return;
    }
    auto [least, limit] = allowedValues(input);
    writeRow<int64_t>(Element::I64, input, destination, [&](int64_t i) {
      return least + static_cast<int64_t>(scramble(key, i) % (limit - least));
    });
  }

private:
  /// An integer that indexes nothing is most likely a mask, so it is 1.
  static std::pair<int64_t, int64_t> allowedValues(const Input &input) {
    if (input.ranges.empty())
      return {1, 2};
    int64_t least = 0;
    int64_t limit = input.type == program::DType::Bool ? 2 : INT64_MAX;
    for (const program::IndexRange &range : input.ranges) {
      least = std::max(least, range.least);
      limit = std::min(limit, range.limit);
    }
    return {least, limit};
  }

  int64_t count;
  Dims sizes;
  uint64_t seed;
};

} // namespace

std::unique_ptr<Dataset> syntheticDataset(const program::Function &function, uint64_t seed) {
  return std::make_unique<SyntheticDataset>(function, seed);
}

} // namespace acc::runtime
