// What decides the result of a run. The mesh is no part of it.
#pragma once

#include "Agenda.h"

namespace acc::runtime {

/// Values by flag, or by a word such as "model".
using Recipe = std::map<std::string, std::string>;

/// The agenda has a training task.
Recipe recipeOf(const program::Bundle &bundle, const Agenda &agenda, const Options &options);

/// What a model's file says of the run that made it: the steps, a space, and a checksum of the
/// rest.
std::string stampOf(const Recipe &recipe, int64_t steps);

/// Each reads "--lr was 0.1, and is 0.2".
struct Differences {
  /// With any of these, it is another run: the weights or the data position would mean otherwise.
  std::vector<std::string> essential;
  std::vector<std::string> minor;

  /// What only one of the two has does not count, so that a release may add to a recipe.
  Differences(const Recipe &earlier, const Recipe &current);
};

} // namespace acc::runtime
