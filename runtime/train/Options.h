// The executable's flags.
#pragma once

#include "device/Calls.h"

#include <array>
#include <filesystem>
#include <span>

namespace acc::runtime {

/// Gradients that overflow even at this scale are beyond its help.
inline constexpr double leastLossScale = 1 / usualLossScale;

struct Options {
  std::string data;
  std::string evalData;
  std::optional<int64_t> evalEvery;
  std::optional<int64_t> epochs;
  std::optional<int64_t> steps;
  bool shuffle = true;
  bool dropLast = false;
  bool packs = false;
  /// For an input, the columns that it takes.
  std::map<std::string, std::vector<std::string>> columns;
  int64_t seed = 0;

  double learningRate = 1e-3;
  double weightDecay = 0;
  double momentum = 0;
  std::array<double, 2> betas{0.9, 0.999};
  double eps = 1e-8;
  std::string schedule = "constant";
  int64_t warmupSteps = 0;
  std::string warmupCurve = "linear";
  /// Fractions of `learningRate`.
  double warmupFrom = 0, decayTo = 0;
  std::optional<int64_t> decaySteps;
  std::optional<double> clipGradNorm;
  std::optional<double> lossScale;
  std::optional<int64_t> lossScaleWindow;

  std::filesystem::path out;
  bool outIsGiven = false;
  bool save = true;
  std::optional<int64_t> checkpointEvery, keepCheckpoints, checkpointMemory;
  bool overwrite = false, resumeAnyway = false;
  std::optional<std::filesystem::path> weights;
  std::optional<std::filesystem::path> predict;
  bool profile = false;
  std::vector<std::string> reportTo;

  bool trains() const { return epochs != 0 && steps != 0; }
};

/// `name` is the executable's, and `optimizer` the program's. Throws InputError.
Options parseOptions(std::span<const std::string> words, const std::string &name,
                     const std::string &optimizer);

/// The same for an `--inference` program, which takes no steps.
Options parseInferenceOptions(std::span<const std::string> words, const std::string &name);

/// The rate at `step`, counted from 1, of a run of `steps`, as Transformers' schedules give it.
double learningRate(const Options &options, int64_t step, int64_t steps);

} // namespace acc::runtime
