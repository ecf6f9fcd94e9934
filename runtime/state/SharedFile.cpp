#include "state/SharedFile.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <atomic>
#include <csignal>
#include <fcntl.h>

namespace acc::runtime {

/// Never freed, since the handler's thread may still be reading one when its file is done.
static std::atomic<const char *> unfinished;

static void removeAndDie(int number) {
  ::unlink(unfinished);
  std::signal(number, SIG_DFL);
  std::raise(number);
}

SharedFile::Remover::Remover(const std::string &path) {
  unfinished = (new std::string(path))->c_str();
  earlierHandler = std::signal(SIGINT, removeAndDie);
}

SharedFile::Remover::~Remover() {
  ::unlink(unfinished);
  std::signal(SIGINT, earlierHandler);
}

SharedFile::Turn::Turn(const SharedFile &file) : file(file) {
  if (file.turns++ == 0)
    setLock(F_WRLCK);
}

SharedFile::Turn::~Turn() {
  if (--file.turns == 0)
    setLock(F_UNLCK);
}

void SharedFile::Turn::setLock(short type) const {
  // Lustre may be mounted without locks, and needs none.
  struct flock whole{.l_type = type, .l_whence = SEEK_SET};
  if (!file.job.placement().machineOf.empty())
    ::fcntl(file.file.get(), F_OFD_SETLKW, &whole);
}

SharedFile::SharedFile(Job &job, std::filesystem::path path) : job(job), path(std::move(path)) {
  // All open it before any writes: a rank that fails removes it, and must not fail the others.
  int flags = O_RDWR | O_CLOEXEC | O_CREAT | (job.leads() ? O_TRUNC : 0);
  file = Descriptor(::open(partial.c_str(), flags, 0666));
  require(static_cast<bool>(file));
  job.barrier();
}

void SharedFile::write(int64_t position, std::span<const std::byte> bytes) const {
  Turn turn(*this);
  while (!bytes.empty()) {
    ssize_t count = ::pwrite(file.get(), bytes.data(), bytes.size(), position);
    require(count > 0);
    bytes = bytes.subspan(count);
    position += count;
  }
}

void SharedFile::read(int64_t position, std::span<std::byte> bytes) const {
  Turn turn(*this);
  while (!bytes.empty()) {
    ssize_t count = ::pread(file.get(), bytes.data(), bytes.size(), position);
    require(count > 0);
    bytes = bytes.subspan(count);
    position += count;
  }
}

void SharedFile::commit() {
  require(::fdatasync(file.get()) == 0);
  job.barrier();
  if (job.leads())
    require(::rename(partial.c_str(), path.c_str()) == 0);
  job.barrier(); // No rank may clean up before the file has its name.
}

void SharedFile::require(bool done) const {
  if (!done)
    throw RunError(text("cannot write ", path.string(), ": ", systemError()));
}

} // namespace acc::runtime
