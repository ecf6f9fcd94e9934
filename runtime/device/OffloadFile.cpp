#include "OffloadFile.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <fcntl.h>

namespace acc::runtime {

OffloadFile::OffloadFile(std::filesystem::path given) : folder(std::move(given)) {
  std::error_code ignored; // Making the file reports it.
  std::filesystem::create_directories(folder, ignored);
  std::string name = folder / "acc-offload-XXXXXX";
  file = Descriptor(::mkostemp(name.data(), O_CLOEXEC));
  if (!file)
    throw InputError(text("cannot offload to ", folder.string(), ": ", systemError()));
  ::unlink(name.c_str());
}

void OffloadFile::reserve(int64_t offset, int64_t bytes) {
  constexpr int64_t pieceBytes = 1 << 20;
  std::scoped_lock lock(reserving);
  for (int64_t piece = offset / pieceBytes; piece * pieceBytes < offset + bytes; ++piece) {
    if (reserved.contains(piece))
      continue;
    if (int error = ::posix_fallocate(file.get(), piece * pieceBytes, pieceBytes))
      throw RunError(text(folder.string(), " cannot hold what this rank offloads, after ",
                          formatBytes(std::ssize(reserved) * pieceBytes), ": ",
                          std::generic_category().message(error),
                          "; free some space, or give another --offload-dir"));
    reserved.insert(piece);
  }
}

void OffloadFile::write(int64_t offset, std::span<const std::byte> bytes) {
  reserve(offset, std::ssize(bytes));
  for (ssize_t done = 0; !bytes.empty(); bytes = bytes.subspan(done), offset += done)
    if (done = ::pwrite(file.get(), bytes.data(), bytes.size(), offset); done <= 0)
      throw RunError(
          text("cannot write offloaded state to ", folder.string(), ": ", systemError()));
}

void OffloadFile::read(int64_t offset, std::span<std::byte> bytes) {
  reserve(offset, std::ssize(bytes));
  for (ssize_t done = 0; !bytes.empty(); bytes = bytes.subspan(done), offset += done)
    if (done = ::pread(file.get(), bytes.data(), bytes.size(), offset); done <= 0)
      throw RunError(
          text("cannot read offloaded state from ", folder.string(), ": ", systemError()));
}

} // namespace acc::runtime
