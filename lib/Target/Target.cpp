#include "acc/Target/Target.h"

namespace acc {

Target Target::of(const std::string &arch) {
  if (arch == portableArch)
    return {.arch = arch,
            .hasOwnCompiler = true,
            .hasOwnMemory = true,
            .skipsPadding = false,
            .waitingFeeds = 1,
            .attention = {.widestHead = 0, .queriesInChunk = 1024}};
  if (!arch.starts_with("sm_"))
    return {.arch = arch};
  return {.isCuda = true,
          .arch = arch,
          .hasOwnMemory = true,
          .hasTensorCores = true,
          .hasLibraryBuffers = true,
          .batchesLaunches = true,
          .splitsScatters = true,
          .skipsPadding = false,
          .fewRows = 64,
          .ampleIntensity = 2048,
          .elementFlops = 200,
          .waitingFeeds = 1,
          // cuDNN's. Only Hopper's takes wide heads and limits, and on Blackwell for data centres
          // its deterministic backward pass is the plain one.
          .attention = {.widthMultiple = 8,
                        .widestHead = arch == "sm_90" ? 256 : 128,
                        .takesFp32 = false,
                        .hasFullGradient = !arch.starts_with("sm_10"),
                        .takesAnyBias = false,
                        .hasLimitedGradient = arch == "sm_90",
                        .storesScores = true,
                        .queriesInChunk = 1024}};
}

} // namespace acc
