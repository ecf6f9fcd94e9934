#include "acc/Support/Checksum.h"

#include "acc/Support/Files.h"

#include <libdeflate.h>

namespace acc {

// libdeflate uses the carry-less multiplier, and so is several times as fast as zlib.
uint32_t extendChecksum(uint32_t checksum, std::string_view more) {
  return more.empty() ? checksum : libdeflate_crc32(checksum, more.data(), more.size());
}

uint32_t checksumOfFile(const std::filesystem::path &path) {
  constexpr size_t pieceBytes = 4 << 20;
  MappedFile file(path);
  uint32_t checksum = 0;
  for (size_t done = 0; done < file.bytes().size(); done += pieceBytes) {
    std::string_view piece = file.bytes().substr(done, pieceBytes);
    checksum = extendChecksum(checksum, piece);
    file.release(piece);
  }
  return checksum;
}

} // namespace acc
