// Reading and writing files, with errors that name them.
#pragma once

#include "acc/Support/Descriptor.h"

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <sys/stat.h>
#include <utility>

namespace acc {

/// A read-only mapping of a whole regular file. Only the pages that are touched become resident.
class MappedFile {
public:
  /// Throws InputError if the file cannot be read.
  explicit MappedFile(const std::filesystem::path &path);
  MappedFile(const MappedFile &) = delete;
  MappedFile &operator=(const MappedFile &) = delete;
  ~MappedFile();

  std::string_view bytes() const { return {data, size}; }

  /// Reads a range without making it resident. Throws InputError.
  std::string copy(std::string_view range) const;
  /// Drops a range's pages from this process's resident memory. They can still be read.
  void release(std::string_view range) const;

  /// Whether the file has been written to since it was mapped, so that the bytes may be others.
  /// One that was removed or replaced by another keeps its bytes.
  bool hasChanged() const;
  /// Equal for as long as it is the same file, and nothing has touched it.
  std::string signature() const;

  /// The CRC-32 of a range, going on from `earlier`. It keeps little of the file resident.
  uint32_t checksumOf(std::string_view range, uint32_t earlier = 0) const;

private:
  std::filesystem::path path;
  mutable std::once_flag reopening;
  mutable Descriptor reopened;
  struct stat mapped{};
  const char *data = nullptr;
  size_t size = 0;
};

/// A file that appears under its name only when `commit` succeeds, and leaves nothing otherwise.
class AtomicFile {
public:
  /// Throws InputError if the folder cannot be written to.
  explicit AtomicFile(std::filesystem::path path, mode_t mode = 0666);
  AtomicFile(const AtomicFile &) = delete;
  AtomicFile &operator=(const AtomicFile &) = delete;
  ~AtomicFile();

  void append(std::string_view bytes);
  int64_t size() const { return written; }
  /// The CRC-32 of what was appended since the last call.
  uint32_t takeChecksum() { return std::exchange(checksum, 0); }
  /// A path by which a library can write the contents instead.
  std::string draft() const { return "/proc/self/fd/" + std::to_string(descriptor); }
  void commit();

private:
  std::filesystem::path path;
  std::filesystem::path temporary;
  int descriptor = -1;
  int64_t written = 0;
  uint32_t checksum = 0;
};

/// Writes a whole file atomically.
void writeFile(const std::filesystem::path &path, std::string_view bytes);

/// Throws InputError if the output of `flag` would replace a model, data or a script, going by the
/// extension. `own` is that of the flag's own kind of file.
void refuseToReplaceOtherKind(std::string_view flag, const std::filesystem::path &path,
                              std::string_view own = "");

std::filesystem::path currentExecutable();

} // namespace acc
