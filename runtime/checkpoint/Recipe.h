// What decides the result of a run. The mesh is no part of it.
#pragma once

#include "checkpoint/InputScan.h"
#include "data/Safetensors.h"
#include "train/RunPlan.h"

namespace acc::runtime {

/// Values by flag, or by a word such as "model".
using Recipe = std::map<std::string, std::string>;

/// The plan has a training task.
Recipe recipeOf(const program::Bundle &bundle, const RunPlan &plan, const Options &options);

/// All that the run reads, but for the executable. `weights` are those of --weights.
InputScan::Inputs inputsOf(const program::Bundle &bundle, const RunPlan &plan,
                           std::vector<Array> weights);
/// Without the inputs that training does not depend on.
Identities ofTraining(Identities all);

/// What a model's file says of the run that made it.
struct Stamp {
  /// The steps, a space, and a checksum of the recipe. Empty if no run saved the file.
  std::string run;
  Identities inputs;

  static Stamp of(const Recipe &recipe, int64_t steps, Identities inputs);
  static Stamp read(const std::filesystem::path &model);
  Metadata metadata() const;
};

/// Each reads "--lr was 0.1, and is 0.2".
struct Differences {
  /// With any of these, it is another run: the weights or the data position would mean otherwise.
  std::vector<std::string> essential;
  std::vector<std::string> minor;

  /// What only one of the two has does not count, so that a release may add to a recipe.
  Differences(const Recipe &earlier, const Recipe &current);
};

} // namespace acc::runtime
