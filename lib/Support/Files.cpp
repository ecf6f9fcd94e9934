#include "acc/Support/Files.h"

#include "acc/Support/Checksum.h"
#include "acc/Support/Descriptor.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <algorithm>
#include <array>
#include <fcntl.h>
#include <random>
#include <sys/mman.h>

namespace fs = std::filesystem;

namespace acc {

MappedFile::MappedFile(const fs::path &path) : path(path) {
  auto refuse = [&](std::string_view reason) {
    return InputError(text("cannot read ", path.string(), ": ", reason));
  };
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file || ::fstat(file.get(), &mapped) != 0)
    throw refuse(systemError());
  if (!S_ISREG(mapped.st_mode))
    throw refuse(S_ISDIR(mapped.st_mode) ? "it is a folder" : "it is not a regular file");
  if (mapped.st_size == 0)
    return;
  void *mapping = ::mmap(nullptr, mapped.st_size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (mapping == MAP_FAILED)
    throw refuse(systemError());
  data = static_cast<const char *>(mapping);
  size = mapped.st_size;
}

MappedFile::~MappedFile() {
  if (data)
    ::munmap(const_cast<char *>(data), size);
}

bool MappedFile::hasChanged() const {
  struct stat now{};
  return ::stat(path.c_str(), &now) == 0 && now.st_dev == mapped.st_dev &&
         now.st_ino == mapped.st_ino &&
         (now.st_size != mapped.st_size || now.st_mtim.tv_sec != mapped.st_mtim.tv_sec ||
          now.st_mtim.tv_nsec != mapped.st_mtim.tv_nsec);
}

std::string MappedFile::signature() const {
  return text(mapped.st_ino, ' ', mapped.st_size, ' ', mapped.st_mtim.tv_sec, '.',
              mapped.st_mtim.tv_nsec, ' ', mapped.st_ctim.tv_sec, '.', mapped.st_ctim.tv_nsec);
}

uint32_t MappedFile::checksumOf(std::string_view range, uint32_t earlier) const {
  constexpr size_t pieceBytes = 4 << 20;
  for (size_t done = 0; done < range.size(); done += pieceBytes) {
    std::string_view piece = range.substr(done, pieceBytes);
    earlier = extendChecksum(earlier, piece);
    release(piece);
  }
  return earlier;
}

std::string MappedFile::copy(std::string_view range) const {
  // Not kept from the start, since a model may lie in more files than a process can hold open.
  std::call_once(reopening, [&] {
    Descriptor again(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    if (struct stat now{}; ::fstat(again.get(), &now) == 0 && now.st_dev == mapped.st_dev &&
                           now.st_ino == mapped.st_ino)
      reopened = std::move(again);
  });
  if (!reopened) // Only the mapping still has a file that was removed.
    return std::string(range);
  std::string copied(range.size(), '\0');
  for (size_t done = 0; done < range.size();) {
    ssize_t count =
        ::pread(reopened.get(), &copied[done], range.size() - done, range.data() - data + done);
    if (count <= 0)
      throw InputError(
          text("cannot read ", path.string(), ": ", count < 0 ? systemError() : "it has shrunk"));
    done += count;
  }
  return copied;
}

void MappedFile::release(std::string_view range) const {
  if (range.empty())
    return;
  // A fault also maps cached neighbours, up to a huge page, so those are dropped too.
  constexpr size_t hugePage = 2 << 20;
  size_t start = range.data() - data;
  size_t first = start / hugePage * hugePage;
  size_t end = std::min(size, (start + range.size() + hugePage - 1) / hugePage * hugePage);
  ::madvise(const_cast<char *>(data) + first, end - first, MADV_DONTNEED);
}

static std::string cannotWrite(const fs::path &path) {
  std::string reason = systemError();
  return text("cannot write ", path.string(), ": ", reason);
}

static fs::path temporaryBeside(const fs::path &path) {
  return path.parent_path() / text(".acc-", std::hex, std::random_device()(), ".partial");
}

AtomicFile::AtomicFile(fs::path path, mode_t mode) : path(path) {
  std::error_code missing;
  if (fs::file_status old = fs::status(path, missing); fs::exists(old) && !fs::is_regular_file(old))
    throw InputError(text("cannot write ", path.string(), ": it is ",
                          fs::is_directory(old) ? "a folder" : "not a regular file"));

  // A file without a name leaves nothing even if we are killed. Not every file system has them.
  fs::path folder = path.has_parent_path() ? path.parent_path() : ".";
  descriptor = ::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
  if (descriptor < 0) {
    temporary = temporaryBeside(path);
    descriptor = ::open(temporary.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
  }
  if (descriptor < 0)
    throw InputError(cannotWrite(path));
}

AtomicFile::~AtomicFile() {
  if (descriptor >= 0)
    ::close(descriptor);
  if (!temporary.empty())
    ::unlink(temporary.c_str());
}

void AtomicFile::append(std::string_view bytes) {
  checksum = extendChecksum(checksum, bytes);
  while (!bytes.empty()) {
    ssize_t count = ::write(descriptor, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR)
      continue;
    if (count < 0)
      throw RunError(cannotWrite(path));
    bytes.remove_prefix(count);
    written += count;
  }
}

void AtomicFile::commit() {
  if (temporary.empty()) {
    // Linking cannot replace a file, so the name arrives in two moves.
    fs::path name = temporaryBeside(path);
    if (::linkat(AT_FDCWD, draft().c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) != 0)
      throw RunError(cannotWrite(path));
    temporary = name;
  }
  if (::close(std::exchange(descriptor, -1)) != 0 || ::rename(temporary.c_str(), path.c_str()) != 0)
    throw RunError(cannotWrite(path));
  temporary.clear();
}

void writeFile(const fs::path &path, std::string_view bytes) {
  AtomicFile file(path);
  file.append(bytes);
  file.commit();
}

void refuseToReplaceOtherKind(std::string_view flag, const std::filesystem::path &path,
                              std::string_view own) {
  constexpr std::array<std::string_view, 11> kinds{".onnx",        ".pt",   ".pt2",  ".mlir",
                                                   ".safetensors", ".npz",  ".npy",  ".bin",
                                                   ".py",          ".yaml", ".jsonl"};
  std::string extension = path.extension();
  if (std::error_code missing; extension != own && std::ranges::count(kinds, extension) > 0 &&
                               std::filesystem::file_size(path, missing) > 0 && !missing)
    throw InputError(text(flag, ' ', path.string(),
                          " would overwrite a file of another kind; "
                          "choose another name, or remove it first"));
}

fs::path currentExecutable() { return fs::read_symlink("/proc/self/exe"); }

} // namespace acc
