// A group on one machine. It works in rounds: each member fills an outbox, announces it, and reads
// the others'. Two outboxes take turns, so a member that has announced one round is known to have
// read the one before.
//
// The memory has no name in any file system, so it needs no room in /dev/shm and cannot be left
// behind. The first member makes it, and the others open that member's descriptor.
#include "acc/Support/Descriptor.h"
#include "acc/Support/Text.h"
#include "cpu/Group.h"

#include <atomic>
#include <climits>
#include <fcntl.h>
#include <filesystem>
#include <iostream>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

namespace acc::runtime::cpu {
namespace {

using Clock = std::chrono::steady_clock;

/// Small enough to stay in the shared cache between the writer and its readers.
constexpr size_t outboxBytes = 2 << 20;

struct Mailbox {
  /// The count of rounds announced, which wraps around.
  alignas(4096) std::atomic<uint32_t> rounds;
  alignas(4096) std::array<std::array<std::byte, outboxBytes>, 2> outboxes;
};

void require(bool done, std::string_view activity) {
  if (!done)
    throw RunError(text("cannot ", activity, ": ", systemError()));
}

/// A member locks the byte at its position, and the kernel unlocks it when the member is gone.
struct flock lockFor(int64_t position) {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = position, .l_len = 1};
}

class SharedMemoryGroup final : public Group {
public:
  SharedMemoryGroup(const Membership &membership, Descriptor memory)
      : Group(membership), file(std::move(memory)) {
    struct flock lock = lockFor(position());
    require(::fcntl(file.get(), F_OFD_SETLK, &lock) == 0, "lock shared memory");
    void *mapping = ::mmap(nullptr, size() * sizeof(Mailbox), PROT_READ | PROT_WRITE, MAP_SHARED,
                           file.get(), 0);
    require(mapping != MAP_FAILED, "map shared memory");
    mailboxes = static_cast<Mailbox *>(mapping);
  }
  SharedMemoryGroup(const SharedMemoryGroup &) = delete;
  SharedMemoryGroup &operator=(const SharedMemoryGroup &) = delete;
  ~SharedMemoryGroup() override { ::munmap(mailboxes, size() * sizeof(Mailbox)); }

  size_t partBytes() const override { return outboxBytes / size() / 64 * 64; }

  std::vector<Source> exchange(std::span<const Source> parts) override {
    ++round;
    for (int64_t peer = 0; peer < size(); ++peer)
      if (peer != position())
        std::ranges::copy(parts[peer], outboxOf(position()) + peer * partBytes());
    announce();
    std::vector<Source> received(size(), parts[position()]);
    for (int64_t peer = 0; peer < size(); ++peer)
      if (peer != position())
        received[peer] = {awaitOutbox(peer) + position() * partBytes(), received[peer].size()};
    return received;
  }

  void gather(std::span<const Target> parts) override {
    for (size_t start = 0; start < parts[0].size(); start += partBytes()) {
      ++round;
      std::ranges::copy(window(parts[position()], start, partBytes()), outboxOf(position()));
      announce();
      for (int64_t peer = 0; peer < size(); ++peer)
        if (Target part = window(parts[peer], start, partBytes()); peer != position())
          std::copy_n(awaitOutbox(peer), part.size(), part.begin());
    }
  }

private:
  std::byte *outboxOf(int64_t member) const { return mailboxes[member].outboxes[round % 2].data(); }

  void announce() const {
    mailboxes[position()].rounds = round;
    ::syscall(SYS_futex, &mailboxes[position()].rounds, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
  }

  bool isGone(int64_t peer) const {
    struct flock lock = lockFor(peer);
    return ::fcntl(file.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
  }

  const std::byte *awaitOutbox(int64_t peer) const {
    // A peer that is running is seldom further behind than this, and waking takes as long.
    constexpr std::chrono::microseconds spinTime(30);
    constexpr timespec napTime{.tv_nsec = 100'000'000};
    std::atomic<uint32_t> &rounds = mailboxes[peer].rounds;
    auto isBehind = [&] { return rounds == round - 1; };
    for (Clock::time_point start = Clock::now(); isBehind();) {
      Clock::duration waited = Clock::now() - start;
      if (waited < spinTime)
        continue;
      if (isGone(peer) && isBehind())
        throw members.lost(peer, "it has ended");
      if (waited >= members.timeout)
        throw members.timedOut(peer);
      ::syscall(SYS_futex, &rounds, FUTEX_WAIT, round - 1, &napTime, nullptr, 0);
    }
    return outboxOf(peer);
  }

  Descriptor file;
  Mailbox *mailboxes = nullptr;
  uint32_t round = 0;
};

Descriptor createMemory(size_t bytes) {
  // Going past the limit would raise a signal, not an error.
  if (rlimit limit{}; ::getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < bytes)
    throw RunError("the limit on the size of files is too low");
  Descriptor file(::memfd_create("acc-ranks", MFD_CLOEXEC));
  require(file && ::ftruncate(file.get(), static_cast<off_t>(bytes)) == 0, "make shared memory");
  return file;
}

Descriptor openMemory(const std::string &path) {
  Descriptor file(::open(path.c_str(), O_RDWR | O_CLOEXEC));
  require(static_cast<bool>(file), "open " + path);
  return file;
}

} // namespace

std::unique_ptr<Group> joinBySharedMemory(const Membership &members, Store &store) {
  // Each member posts why it failed, or else a path to the memory.
  auto keyOf = [&](size_t position) { return text("memory/", members.name, position); };
  auto isPath = [](const std::string &post) { return post.starts_with('/'); };
  std::string post = members.position == 0 ? "" : store.get(keyOf(0));
  std::unique_ptr<Group> group;
  try {
    if (members.position == 0 || isPath(post)) {
      Descriptor file = members.position == 0 ? createMemory(members.ranks.size() * sizeof(Mailbox))
                                              : openMemory(post);
      std::error_code unseen; // The others then report it.
      post = text("/proc/", std::filesystem::read_symlink("/proc/self", unseen).string(), "/fd/",
                  file.get());
      group = std::make_unique<SharedMemoryGroup>(members, std::move(file));
    }
  } catch (const RunError &error) {
    post = error.what();
  }
  store.set(keyOf(members.position), post);

  // A member keeps its part until all have posted, so that none finds the first one's path gone.
  std::string failure;
  for (size_t position = 0; position < members.ranks.size(); ++position)
    if (post = store.get(keyOf(position)); !isPath(post))
      failure = post;
  if (failure.empty())
    return group;
  if (members.position == 0)
    std::cerr << text(
        "warning: the ranks use sockets, which are slower than shared memory: ", failure, '\n');
  return nullptr;
}

} // namespace acc::runtime::cpu
