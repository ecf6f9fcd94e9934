#include "checkpoint/Disk.h"

#include "acc/Support/Checksum.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <bit>
#include <fcntl.h>

namespace acc::runtime {

void Digest::add(std::string_view more) {
  bytes += std::ssize(more);
  crc = extendChecksum(crc, more);
}

DurableFile::DurableFile(std::filesystem::path where)
    : path(std::move(where)),
      file(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)) {
  require(static_cast<bool>(file));
}

void DurableFile::append(std::string_view bytes) {
  bool isAligned = (std::bit_cast<uintptr_t>(bytes.data()) | digest.bytes) % blockBytes == 0;
  digest.add(bytes);
  // Whatever a file system will not take directly goes the usual way, which also reports any error.
  if (isAligned && ::fcntl(file.get(), F_SETFL, O_DIRECT) == 0) {
    for (ssize_t count = 1; count > 0 && bytes.size() >= blockBytes;) {
      count = ::write(file.get(), bytes.data(), bytes.size() / blockBytes * blockBytes);
      bytes.remove_prefix(std::max<ssize_t>(count, 0));
    }
    require(::fcntl(file.get(), F_SETFL, 0) == 0);
  }
  while (!bytes.empty()) {
    ssize_t count = ::write(file.get(), bytes.data(), bytes.size());
    require(count >= 0 || errno == EINTR);
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

Digest DurableFile::finish() {
  require(::fdatasync(file.get()) == 0);
  // Nothing reads it soon, and the training data has better use for the cache.
  ::posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);
  return digest;
}

void DurableFile::require(bool done) const {
  if (!done)
    throw RunError(text("cannot write ", path.string(), ": ", systemError()));
}

void syncToDisk(const std::filesystem::path &path) {
  Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  // Some network file systems cannot sync a folder, and need not.
  if (!file || (::fsync(file.get()) != 0 && errno != EINVAL))
    throw RunError(text("cannot sync ", path.string(), ": ", systemError()));
}

} // namespace acc::runtime
