#include "checkpoint/Disk.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <fcntl.h>
#include <zlib.h>

namespace acc::runtime {

void Digest::add(std::string_view more) {
  if (more.empty())
    return; // zlib takes a null pointer for a request to start again.
  bytes += std::ssize(more);
  crc = ::crc32_z(crc, reinterpret_cast<const Bytef *>(more.data()), more.size());
}

DurableFile::DurableFile(std::filesystem::path where)
    : path(std::move(where)),
      file(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)) {
  require(static_cast<bool>(file));
}

void DurableFile::append(std::string_view bytes) {
  digest.add(bytes);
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
