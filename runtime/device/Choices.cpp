#include "device/Choices.h"

#include "acc/Support/Cache.h"
#include "acc/Support/Error.h"
#include "acc/Support/Files.h"
#include "acc/Support/Hash.h"
#include "acc/Support/Text.h"

#include <cmath>
#include <fstream>
#include <iostream>
#include <mutex>
#include <random>
#include <utility>

namespace fs = std::filesystem;

namespace acc::runtime {
namespace {

using Names = std::span<const std::string>;

/// One choice in the cache.
class Record {
public:
  Record(std::string key, Names candidates)
      : key(std::move(key)), candidates(candidates),
        path(cacheFolder() / "algorithms" / text(std::hex, hashBytes(this->key))) {}

  /// Nothing, if the file is missing or damaged, or names what is no longer a candidate.
  std::optional<size_t> read() const {
    markUsed(path);
    std::string found = text(std::ifstream(path).rdbuf());
    for (size_t index = 0; index < candidates.size(); ++index)
      if (found == contents(index))
        return index;
    return std::nullopt;
  }

  /// Returns the choice that the file then holds: of two jobs at once, the earlier one's.
  size_t write(size_t index) const {
    static std::once_flag trimmed;
    std::call_once(trimmed, trimCache, "algorithms");
    fs::create_directories(path.parent_path());
    fs::path draft = text(path.string(), '-', std::hex, std::random_device()());
    writeFile(draft, contents(index));
    std::error_code taken;
    fs::create_hard_link(draft, path, taken);
    std::optional<size_t> kept = read();
    if (!kept)
      fs::rename(draft, path);
    fs::remove(draft);
    return kept.value_or(index);
  }

private:
  std::string contents(size_t index) const {
    std::string lines = text(key, '\n', candidates[index], '\n');
    return text(lines, std::hex, hashBytes(lines), '\n');
  }

  std::string key;
  Names candidates;
  fs::path path;
};

size_t fastest(size_t candidates, const Choices::Timer &time) {
  // A later candidate must win by more than noise, so that empty caches mostly agree too.
  constexpr double margin = 0.98;
  size_t best = 0;
  double toBeat = INFINITY;
  for (size_t index = 0; index < candidates; ++index) {
    if (std::optional<double> seconds = time(index); seconds && *seconds < toBeat) {
      best = index;
      toBeat = *seconds * margin;
    }
  }
  return best;
}

} // namespace

Choices::Choices(std::string hardware, int64_t rank, Store *store, LibraryChoices earlier,
                 std::string team)
    : hardware(std::move(hardware)), team(std::move(team)), rank(rank), store(store),
      earlier(std::move(earlier)) {}

size_t Choices::choose(const std::string &library, const std::string &problem, Names candidates,
                       const Timer &time) {
  std::string key = text("choice/", team, problem);
  if (rank == 0) {
    std::string question = text(team, library, ' ', problem);
    std::string subject = text(hardware, ": ", question);
    size_t index = std::ranges::find(candidates, earlier[subject]) - candidates.begin();
    if (index == candidates.size())
      index = candidates.size() == 1 ? 0 : decide(question, candidates, time);
    decided[subject] = candidates[index];
    if (store)
      store->set(key, candidates[index]);
    return index;
  }
  // A rank with another device or library may lack rank 0's choice.
  auto found = std::ranges::find(candidates, store->get(key));
  return found == candidates.end() ? 0 : found - candidates.begin();
}

size_t Choices::decide(const std::string &problem, Names candidates, const Timer &time) {
  // A choice that the next run cannot learn of would break the promise of equal bits.
  auto unlessCacheFails = [&](auto useCache) -> std::optional<size_t> {
    try {
      return useCache(Record(text(hardware, '\n', problem), candidates));
    } catch (const std::exception &error) {
      if (!std::exchange(warned, true))
        std::cerr << text("warning: the libraries' first suggestions are used, since timed choices "
                          "cannot be kept (",
                          error.what(), "); set ACC_CACHE_DIR to a writable folder\n");
      return 0;
    }
  };
  if (auto known = unlessCacheFails([](const Record &record) { return record.read(); }))
    return *known;
  size_t best = fastest(candidates.size(), time);
  return unlessCacheFails([&](const Record &record) { return record.write(best); }).value_or(0);
}

} // namespace acc::runtime
