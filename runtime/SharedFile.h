// A file that all ranks write at once, each its own parts, and that gets its name only when whole.
#pragma once

#include "acc/Support/Descriptor.h"
#include "job/Job.h"

#include <filesystem>
#include <map>

namespace acc::runtime {

/// A process has one at a time. Everything here throws RunError.
class SharedFile {
public:
  /// All ranks call this together.
  SharedFile(Job &job, std::filesystem::path path);

  void write(int64_t position, std::span<const std::byte> bytes) const;
  void write(int64_t position, std::string_view bytes) const {
    write(position, std::as_bytes(std::span(bytes)));
  }
  /// Sees what other ranks wrote before a barrier.
  void read(int64_t position, std::span<std::byte> bytes) const;

  /// All ranks call this together.
  void commit();

private:
  /// Removes a file at the end of the scope, or before if the process is told to end, as the
  /// launcher tells it when another rank fails.
  class Remover {
  public:
    explicit Remover(const std::string &path);
    Remover(const Remover &) = delete;
    Remover &operator=(const Remover &) = delete;
    ~Remover();

  private:
    /// What handled each signal before.
    std::map<int, void (*)(int)> handlers;
  };

  void require(bool done) const;

  Job &job;
  std::filesystem::path path;
  std::string partial = path.string() + ".partial";
  Remover remover{partial};
  Descriptor file;
};

} // namespace acc::runtime
