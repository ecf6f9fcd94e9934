// What decides a compiled program, and the flags that set it. acc-compile and acc-launch share
// them.
#pragma once

#include "acc/Support/Flags.h"
#include "acc/Target/Mesh.h"

#include <filesystem>

namespace acc {

/// Of a batch, or of any other dimension.
inline constexpr int64_t largestSize = 1 << 30;

/// An executable keeps these, to be specialised again.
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
  std::string pjrtPlugin;
  std::optional<int64_t> batchSize;
  std::map<std::string, int64_t> dims;
  int64_t gradAccum = 1;
  /// Otherwise a pipeline, or the planner, chooses it.
  bool gradAccumIsGiven = false;
  /// Empty until the planner has chosen, and without a pipeline.
  std::string pipelineSchedule;
  std::string mixedPrecision = "no";
  std::string recompute = "none", offload = "none";
  /// Empty for host memory.
  std::string offloadFolder;
  bool offloadsActivations = false;
  /// Otherwise the planner may choose them.
  bool recomputeIsGiven = false, offloadIsGiven = false;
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

/// What to show of a compilation.
struct Inspection {
  bool strict = false, explain = false;
  std::filesystem::path dumpFolder, report;
};

/// The flags that mean the same for a model's file and for a script. What they set outlives the
/// parser.
void declareSharedFlags(FlagParser &parser, ProgramOptions &options, Inspection &inspection);
/// Those that say what a script says in its code, and those of a user's own passes.
void declareModelFlags(FlagParser &parser, ProgramOptions &options);

} // namespace acc
