// The data: a row per sample for each of a function's inputs. If they have no batch dimension, the
// whole of each array is its one row.
#pragma once

#include "data/Array.h"
#include "data/Shards.h"

namespace acc::runtime {

using Dims = std::map<std::string, int64_t>;

inline constexpr int64_t ignoredLabel = -100;
/// Where one of these is 0 in the data, a token is not made a label. The last two are TRL's.
inline const std::vector<std::string> lossMasks{"attention_mask", "completion_mask",
                                                "assistant_masks"};

/// For an input, the columns that it takes, if not that of its name.
using Columns = std::map<std::string, std::vector<std::string>>;

class Dataset {
public:
  virtual ~Dataset() = default;

  virtual int64_t rows() const = 0;

  /// The size that the data gives each symbolic dimension of the inputs.
  virtual Dims dims() const = 0;

  /// The size that a row needs in each dimension that is padded. A program for any size from that
  /// up to `dims()` can read the row.
  virtual Dims lengthsOf(int64_t row) const { return {}; }

  /// Throws InputError unless the data suits the inputs of the program made for `dims()`.
  virtual void check(std::span<const program::Input> inputs) const = 0;

  /// Writes one sample in the input's type. Throws InputError on a value that the input cannot
  /// take, which `check` leaves to be found here only in very large arrays.
  virtual void readRow(const program::Input &input, int64_t row, std::byte *destination) const = 0;

  /// Throws InputError if a file has been written to since it was opened.
  virtual void requireUnchanged() const {}

  virtual bool hasUnusedLabels() const { return false; }

  /// All that it reads.
  virtual std::vector<Array> sources() const { return {}; }

  /// Of a table: what acc has chosen to read.
  std::string description;
  Columns features;
};

struct DataSettings {
  /// The program's.
  std::string loss;
  uint64_t seed = 0;
  SplitChoice split = SplitChoice::Training;
  bool packs = false;
  /// Otherwise a length that may vary is that of the longest row.
  bool padsToCompiledLength = false;
  Columns columns;
};

/// `source` is the value of --data, or "" if there is none.
std::unique_ptr<Dataset> openDataset(const std::string &source, const program::Function &function,
                                     const DataSettings &settings);

std::unique_ptr<Dataset> syntheticDataset(const program::Function &function, uint64_t seed);

/// A flat file of uint16 tokens, cut into rows for a language model's inputs.
ArrayFile openTokens(const std::filesystem::path &path, std::span<const program::Input> inputs);

/// Throws InputError if the labels would teach a language model to copy its tokens, or to skip one.
/// `loss` is the program's.
void checkTokenLabels(const Dataset &dataset, std::span<const program::Input> inputs,
                      const std::string &loss, bool lossWasChosen);

/// The sizes that the inputs' symbolic dimensions were compiled for.
Dims compiledDims(std::span<const program::Input> inputs);

} // namespace acc::runtime
