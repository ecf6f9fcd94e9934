// Reading a checkpoint, on any mesh.
#pragma once

#include "checkpoint/Manifest.h"

namespace acc::runtime {

class Checkpoint {
public:
  /// Throws as `Manifest::read` does.
  explicit Checkpoint(std::filesystem::path where)
      : folder(std::move(where)), manifest(Manifest::read(folder)) {}

  /// Checks the files of the ranks `first`, `first + stride` and so on. Throws Damaged.
  void verify(int64_t first = 0, int64_t stride = 1) const;

  /// How the program's tensors differ from these; "" if they do not.
  std::string mismatchWith(const program::Program &program) const;

  /// Copies the rank's shards into its arena. The files are verified, and the tensors match.
  void load(const program::Program &program, int64_t rank, Device &device);

  /// Writes the model's tensors, whole, as a finished run does.
  void merge(const std::filesystem::path &output);

  std::filesystem::path folder;
  Manifest manifest;

private:
  class Tensor;

  const ArrayFile &fileOf(int64_t rank);

  std::map<int64_t, ArrayFile> opened;
};

} // namespace acc::runtime
