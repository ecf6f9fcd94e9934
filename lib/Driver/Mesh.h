// The mesh that the flags ask for.
#pragma once

#include "llvm/ADT/SmallVector.h"

#include <cstdint>
#include <string>

namespace acc {

struct ProgramOptions;

/// Devices along each axis. The later an axis, the more it talks, and the nearer its ranks are.
struct Mesh {
  /// Replicas, shards of the state, and parts of each layer. The first two divide the batch.
  int64_t dp = 1, fsdp = 1, tp = 1;
  /// The stages of the pipeline. They talk least of all, so their ranks are furthest apart.
  int64_t pp = 1;

  /// From "dp=2,tp=4". Throws InputError.
  static Mesh parse(const std::string &word);
  std::string str() const;
  /// The same, without the axes of one device.
  std::string brief() const;
  /// The one of --strategy's names that describes it best.
  std::string strategy() const;
  /// The axes that have several devices, with their sizes. Ranks are numbered row-major over them.
  llvm::SmallVector<std::pair<const char *, int64_t>> layout() const;
  /// Their names.
  llvm::SmallVector<std::string> axes() const;
  int64_t devices() const { return dp * fsdp * tp * pp; }
  /// The parts that a batch is divided into.
  int64_t dataRanks() const { return dp * fsdp; }

  bool operator==(const Mesh &) const = default;
};

/// Sets `mesh`, and the strategy that names it, once the devices are known. With `resizes`, the
/// axis that divides the batch makes up for other `devices`. The strategy `auto` may be left
/// without a mesh. Throws InputError.
void chooseMesh(ProgramOptions &options, bool resizes);

/// The micro-batches that keep a pipeline busy, for a batch of `rows`.
int64_t usualMicroBatches(const Mesh &mesh, int64_t rows);

} // namespace acc
