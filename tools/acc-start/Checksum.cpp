// In place of Support's, whose library is among those that are not unpacked yet.
#include "acc/Support/Checksum.h"

#include <zlib.h>

namespace acc {

uint32_t extendChecksum(uint32_t checksum, std::string_view more) {
  return more.empty()
             ? checksum
             : crc32_z(checksum, reinterpret_cast<const Bytef *>(more.data()), more.size());
}

} // namespace acc
