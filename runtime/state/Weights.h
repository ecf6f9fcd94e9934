// Putting the initial weights in place.
#pragma once

#include "acc/Program/Bundle.h"
#include "data/Array.h"
#include "device/Device.h"
#include "state/Shard.h"

namespace acc::runtime {

class InitialWeights {
public:
  /// Finds each weight in `file`, or failing that in the bundle, and checks its shape and type.
  /// Throws InputError.
  InitialWeights(const program::Program &program, std::shared_ptr<const program::Bundle> bundle,
                 const std::optional<std::filesystem::path> &file);

  /// The model's tensors that `file` was given for and lacks.
  const std::vector<std::string> &notInFile() const { return missing; }

  /// What is taken from `file`, in the order of the names.
  std::vector<Array> inFile() const;

  /// Throws InputError if `file` gives a tied tensor different values under two of its names.
  void checkTies() const;

  /// Copies the rank's shards into its arena, and lets go of the files.
  void load(Device &device, int64_t rank) &&;

private:
  const program::Program &program;
  std::vector<std::pair<const program::State *, Array>> sources;
  /// Arrays of `file` that stand for the same tensor.
  std::vector<std::pair<Array, Array>> ties;
  std::map<std::string, Array> given;
  std::vector<std::string> missing;
};

} // namespace acc::runtime
