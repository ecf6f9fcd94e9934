// The folder of a run's checkpoints. A name there that reads step-N is always a whole one.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>

namespace acc::runtime {

/// What changes the folder throws RunError, and is for the one process that has claimed the run.
class CheckpointFolder {
public:
  explicit CheckpointFolder(std::filesystem::path folder) : folder(std::move(folder)) {}
  static CheckpointFolder ofRun(const std::filesystem::path &out) {
    return CheckpointFolder(out / "checkpoints");
  }

  /// By step, the newest first.
  std::map<int64_t, std::filesystem::path, std::greater<>> list() const;
  std::filesystem::path placeOf(int64_t step) const;

  /// Where a checkpoint is written. `token` keeps out the ranks that a lost machine may still run.
  std::filesystem::path draftOf(int64_t step, const std::string &token) const;
  /// Gives a draft its name, and only then removes all but the newest `keep`.
  void publish(const std::filesystem::path &draft, int64_t step, std::optional<int64_t> keep) const;

  /// Frees a damaged checkpoint's name, and keeps its files.
  void setAside(int64_t step) const;
  /// The same for one of a run that is being replaced, until `removeSuperseded`.
  void supersede(int64_t step) const;
  void removeSuperseded() const;
  void remove(int64_t step) const;
  void removeDrafts() const;

private:
  void removeNamed(std::string_view prefix) const;

  std::filesystem::path folder;
};

/// The first of PATH.1, PATH.2 and so on that does not exist.
std::filesystem::path numberedName(const std::filesystem::path &path);

} // namespace acc::runtime
