#include "acc/Support/Checksum.h"

#include "acc/Support/Files.h"

#include <libdeflate.h>

namespace acc {

// libdeflate uses the carry-less multiplier, and so is several times as fast as zlib.
uint32_t extendChecksum(uint32_t checksum, std::string_view more) {
  return more.empty() ? checksum : libdeflate_crc32(checksum, more.data(), more.size());
}

uint32_t checksumOfFile(const std::filesystem::path &path) {
  MappedFile file(path);
  return file.checksumOf(file.bytes());
}

} // namespace acc
