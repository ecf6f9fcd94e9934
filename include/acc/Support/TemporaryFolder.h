// A private folder that goes away with its owner, or when a signal ends the process.
#pragma once

#include <filesystem>
#include <vector>

namespace acc {

/// At most one exists at a time.
class TemporaryFolder {
public:
  /// A signal handler cannot list a folder, so it is told what files there may be.
  TemporaryFolder(std::initializer_list<const char *> fileNames);
  TemporaryFolder(const TemporaryFolder &) = delete;
  TemporaryFolder &operator=(const TemporaryFolder &) = delete;
  ~TemporaryFolder();

  const std::filesystem::path &path() const { return folder; }

private:
  static void removeAndEnd(int signal);

  std::filesystem::path folder;
  std::vector<std::filesystem::path> files;
  std::vector<int> handledSignals;
};

} // namespace acc
