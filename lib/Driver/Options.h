// acc-compile's flags.
#pragma once

#include "Mesh.h"

#include "acc/Config/Settings.h"
#include "acc/Program/Program.h"

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace acc {

/// Of a batch, or of any other dimension.
inline constexpr int64_t largestSize = 1 << 30;

/// What decides the program. An executable keeps these, to be specialised again.
struct ProgramOptions {
  std::string strategy = "ddp";
  std::optional<int64_t> devices;
  std::optional<Mesh> mesh;
  /// Whether the mesh follows from the strategy, and so needs no flag of its own.
  bool meshIsImplied = false;
  std::optional<int64_t> machines;
  /// For the cost model: a preset or a file, or "" for the preset of `arch`.
  std::string hardware;
  bool sequenceParallel = false;
  /// Each is REGEX=SPEC.
  std::vector<std::string> pins;
  /// Empty to choose by the machine.
  std::string target, arch;
  std::optional<int64_t> batchSize;
  std::map<std::string, int64_t> dims;
  int64_t gradAccum = 1;
  /// Otherwise a pipeline, or the planner, chooses it.
  bool gradAccumIsGiven = false;
  std::string mixedPrecision = "no";
  std::string recompute = "none", offload = "none";
  /// Otherwise the planner may choose it.
  bool recomputeIsGiven = false;
  std::string optimizer = "adamw";
  std::string loss;
  std::vector<std::string> train, freeze;
  std::optional<int64_t> memoryLimit;
  /// Whether the limit follows from the GPU, so that another GPU has another.
  bool limitIsImplied = false;
  /// Of the GPU that will run the program, if it has been seen.
  std::optional<int64_t> gpuBytes;
  /// The kinds of library call that are computed without the library.
  std::vector<std::string> decomposed;
  bool inference = false;
  /// Shared libraries, and what to run of them, each as PHASE=PASS.
  std::vector<std::string> plugins, userPasses;

  /// Flags that give these options again.
  std::vector<std::string> toFlags() const;
};

struct Options {
  std::filesystem::path model, output;
  std::vector<std::string> inputShapes;
  ProgramOptions program;
  bool strict = false;
  /// What config files and Accelerate's flags came to.
  config::Settings settings;
  std::filesystem::path dumpFolder, explainJson, report;
  std::string emit;
  bool explain = false;
  bool planOnly = false;
  bool listOps = false;
  bool specialise = false;
  bool rebuild = false;
  bool script = false;

  /// Applies the words on top of what is set. Throws InputError.
  void parse(std::span<const std::string> words);
};

} // namespace acc
