// All that the passes and the planner know of a back end. The defaults are the CPU's.
#pragma once

#include <cstdint>
#include <string>

namespace acc {

/// Of every device that a PJRT plugin drives.
inline constexpr const char *portableArch = "stablehlo";

struct Target {
  /// From "x86-64-v3", "x86-64-v4", "sm_90" and the like, or `portableArch`.
  static Target of(const std::string &arch);

  /// For generating kernels. All else asks for one of the properties below.
  bool isCuda = false;
  std::string arch;

  /// A kernel on up to this many elements gets LLVM's quick code generator, and the same results.
  int64_t quickKernelElements = 0;

  /// Whether it takes a whole function as StableHLO, and fuses, schedules and plans that itself.
  bool hasOwnCompiler = false;
  /// Otherwise offloading frees nothing.
  bool hasOwnMemory = false;
  /// Otherwise the libraries take only fp32.
  bool hasTensorCores = false;
  /// Whether its libraries take workspaces from the arena, and its collectives have buffers.
  bool hasLibraryBuffers = false;
  /// Whether equal kernels can run in one launch.
  bool batchesLaunches = false;
  /// Whether a scatter's updates of one row are worth summing side by side.
  bool splitsScatters = false;
  /// Whether its products and attention spend no time on padding.
  bool skipsPadding = true;
  /// Up to this many long rows leave the device idle, unless their reductions are split.
  int64_t fewRows = 8;
  /// Eight times the FLOPs that it does while it moves a byte.
  int64_t ampleIntensity = 128;
  /// What an elementwise op costs for each element, in a product's FLOPs.
  int64_t elementFlops = 10;
  /// The copies of the next batches that wait beside the arena.
  int64_t waitingFeeds = 4;

  struct AttentionLibrary {
    int64_t widthMultiple = 1, widestHead = INT64_MAX;
    bool takesFp32 = true;
    /// Otherwise its backward pass takes no bias and no dropout.
    bool hasFullGradient = true;
    bool takesAnyBias = true;
    /// Otherwise only its forward pass takes limits.
    bool hasLimitedGradient = true;
    /// Whether its backward pass stores the scores of a head.
    bool storesScores = false;
    /// How many queries keep the device busy, in attention that it cannot run.
    int64_t queriesInChunk = 128;
  } attention;
};

} // namespace acc
