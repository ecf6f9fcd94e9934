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
  SharedFile(const SharedFile &) = delete;
  SharedFile &operator=(const SharedFile &) = delete;
  /// Removes the file unless it was committed. So does the signal by which the launcher ends a
  /// rank when another has failed.
  ~SharedFile();

  void write(int64_t position, std::span<const std::byte> bytes) const;
  void write(int64_t position, std::string_view bytes) const {
    write(position, std::as_bytes(std::span(bytes)));
  }
  /// Sees what other ranks wrote before a barrier.
  void read(int64_t position, std::span<std::byte> bytes) const;

  /// All ranks call this together.
  void commit();

private:
  void require(bool done) const;

  Job &job;
  std::filesystem::path path;
  std::string partial;
  Descriptor file;
  /// What handled each signal before.
  std::map<int, void (*)(int)> handlers;
};

} // namespace acc::runtime
