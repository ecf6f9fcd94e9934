// Offloaded state on a disk.
#pragma once

#include "acc/Support/Descriptor.h"

#include <atomic>
#include <filesystem>
#include <span>

namespace acc::runtime {

/// The file has no name, so its room is free again however the process ends.
class OffloadFile {
public:
  /// Throws InputError if the folder cannot hold files.
  explicit OffloadFile(std::filesystem::path folder);

  /// Takes the disk's room for that many bytes, which start as zeros. Throws RunError.
  void reserve(int64_t bytes);

  /// Any thread may call these for what is reserved.
  void write(int64_t offset, std::span<const std::byte> bytes);
  void read(int64_t offset, std::span<std::byte> bytes);

private:
  std::filesystem::path folder;
  Descriptor file;
  std::atomic<int64_t> reserved = 0;
};

} // namespace acc::runtime
