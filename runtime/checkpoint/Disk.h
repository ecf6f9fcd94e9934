// Writing what must survive a power cut, and checking it later.
#pragma once

#include "acc/Support/Descriptor.h"

#include <cstdint>
#include <filesystem>
#include <string_view>

namespace acc::runtime {

/// A file's length, and its CRC-32 as zlib computes it.
struct Digest {
  int64_t bytes = 0;
  uint32_t crc = 0;

  void add(std::string_view more);
  bool operator==(const Digest &) const = default;
};

/// Everything here throws RunError.
class DurableFile {
public:
  /// Bytes that start on such a block, in memory and in the file, bypass the page cache. That
  /// spares the cores a copy.
  static constexpr size_t blockBytes = 4096;

  explicit DurableFile(std::filesystem::path where);

  void append(std::string_view bytes);
  /// Returns once the bytes are on the disk.
  Digest finish();

private:
  void require(bool done) const;

  std::filesystem::path path;
  Descriptor file;
  Digest digest;
};

/// Returns once a file's bytes, or a folder's names, are on the disk.
void syncToDisk(const std::filesystem::path &path);

} // namespace acc::runtime
