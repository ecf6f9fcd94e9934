// Writing a model's outputs for a whole set of data, as an .npz file.
#pragma once

#include "data/NpzLayout.h"
#include "job/Job.h"
#include "train/Feed.h"

namespace acc::runtime {

class Prediction {
public:
  /// `function` outlives this object. Throws InputError if an output cannot be written for data of
  /// that many rows.
  Prediction(const program::Function &function, int64_t rows);

  /// All ranks call this together, and each writes its own rows at their place in the one file.
  void write(Device &device, const Feed &feed, Job &job, const std::filesystem::path &path) const;

private:
  /// In the order of the file's arrays.
  std::vector<const program::Output *> outputs;
  NpzLayout layout;
};

} // namespace acc::runtime
