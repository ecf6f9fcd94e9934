// Offloaded state on a disk.
#pragma once

#include "acc/Support/Descriptor.h"

#include <filesystem>
#include <mutex>
#include <set>
#include <span>

namespace acc::runtime {

/// The file has no name, so its room is free again however the process ends.
class OffloadFile {
public:
  /// Throws InputError if the folder cannot hold files.
  explicit OffloadFile(std::filesystem::path given);

  /// Takes the disk's room for those bytes, which start as zeros. Throws RunError.
  void reserve(int64_t offset, int64_t bytes);

  /// Any thread may call these.
  void write(int64_t offset, std::span<const std::byte> bytes);
  void read(int64_t offset, std::span<std::byte> bytes);

private:
  std::filesystem::path folder;
  Descriptor file;
  std::mutex reserving;
  /// The numbers of the pieces that have room. A script's tensors lie far apart.
  std::set<int64_t> reserved;
};

} // namespace acc::runtime
