// Choosing among a library's algorithms by timing them, so that runs still repeat bit for bit.
//
// Only rank 0 times, and the others take its word. It keeps each choice in a file of the cache, so
// later runs make the same one. A checkpoint keeps them too, for a machine with another cache.
#pragma once

#include "device/Device.h"

#include <filesystem>
#include <functional>

namespace acc::runtime {

class Choices {
public:
  /// The seconds that a candidate takes, or nothing if it cannot run.
  using Timer = std::function<std::optional<double>(size_t candidate)>;

  /// `hardware` names the device. `store` is null for a job of one rank. The `earlier` choices come
  /// before those of the cache. Ranks with another `team` have another rank 0, and choices of their
  /// own.
  Choices(std::string hardware, int64_t rank, Store *store, LibraryChoices earlier = {},
          std::string team = "");

  /// The index of the candidate to use. `library` has its version, which may differ between the
  /// ranks, and `problem` is one line that holds all else that the choice depends on. `candidates`
  /// names at least one, the likeliest first. Rank 0 must ask about every problem that another
  /// does.
  size_t choose(const std::string &library, const std::string &problem,
                std::span<const std::string> candidates, const Timer &time);

  const LibraryChoices &made() const { return decided; }

private:
  size_t decide(const std::string &problem, std::span<const std::string> candidates,
                const Timer &time);

  std::string hardware, team;
  int64_t rank;
  Store *store;
  LibraryChoices earlier, decided;
  bool warned = false;
};

} // namespace acc::runtime
