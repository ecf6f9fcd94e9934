// manifest.json, as docs/formats.md describes it.
#pragma once

#include "checkpoint/Disk.h"
#include "checkpoint/Recipe.h"

#include "acc/Support/Error.h"

namespace acc::runtime {

/// A checkpoint that is not as it was written.
class Damaged : public InputError {
public:
  using InputError::InputError;
};

struct Manifest {
  static constexpr int64_t version = 1;
  static constexpr std::string_view fileName = "manifest.json";

  /// The steps that are done; the epochs that are; and the rows of the next epoch that are.
  int64_t step = 0, epochs = 0, rows = 0;
  Recipe recipe;
  Identities inputs;
  std::vector<program::MeshAxis> mesh;
  /// Without their addresses.
  std::vector<program::State> tensors;
  /// By rank.
  std::vector<Digest> files;
  LibraryChoices choices;

  static std::string fileOfRank(int64_t rank);

  std::string serialize() const;
  /// Throws Damaged; or InputError, if it is of a later release.
  static Manifest read(const std::filesystem::path &folder);
};

} // namespace acc::runtime
