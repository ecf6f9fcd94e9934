// A group on one machine. It works in rounds: each member fills an outbox, announces it, and reads
// the others'. Two outboxes take turns, so a member that has announced one round is known to have
// read the one before. Between two members alone, bytes go through a ring of the sender's.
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
#include <thread>

namespace acc::runtime::cpu {
namespace {

using Clock = std::chrono::steady_clock;

/// Small enough to stay in the shared cache between the writer and its readers.
constexpr size_t outboxBytes = 2 << 20;

constexpr size_t pieceBytes = 256 << 10;
constexpr uint32_t piecesInRing = 8;

/// It wraps around.
using Counter = std::atomic<uint32_t>;

struct Mailbox {
  /// The rounds announced.
  alignas(4096) Counter rounds;
  /// The pieces that the member has put in its ring, and those that others have taken out.
  alignas(64) Counter put;
  alignas(64) Counter taken;
  /// Whom those in the ring are for.
  std::atomic<int64_t> addressee;
  alignas(4096) std::array<std::array<std::byte, outboxBytes>, 2> outboxes;
  std::array<std::array<std::byte, pieceBytes>, piecesInRing> ring;
};

void advance(Counter &counter) {
  ++counter;
  ::syscall(SYS_futex, &counter, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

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

  void send(int64_t peer, Source bytes) override {
    Mailbox &own = mailboxes[position()];
    if (own.addressee != peer) {
      await(own.addressee, own.taken, [&] { return own.taken == own.put; });
      own.addressee = peer;
    }
    for (size_t start = 0; start < bytes.size(); start += pieceBytes) {
      await(peer, own.taken, [&] { return own.put - own.taken < piecesInRing; });
      std::ranges::copy(window(bytes, start, pieceBytes), own.ring[own.put % piecesInRing].data());
      advance(own.put);
    }
  }

  void receive(int64_t peer, Target bytes) override {
    Mailbox &other = mailboxes[peer];
    for (size_t start = 0; start < bytes.size(); start += pieceBytes) {
      // Once the ring is this member's, it stays so until it has been emptied.
      await(peer, other.put, [&] {
        uint32_t taken = other.taken;
        return other.put != taken && other.addressee == position() && other.taken == taken;
      });
      Target piece = window(bytes, start, pieceBytes);
      std::copy_n(other.ring[other.taken % piecesInRing].data(), piece.size(), piece.begin());
      advance(other.taken);
    }
  }

private:
  std::byte *outboxOf(int64_t member) const { return mailboxes[member].outboxes[round % 2].data(); }

  void announce() const { advance(mailboxes[position()].rounds); }

  bool isGone(int64_t peer) const {
    struct flock lock = lockFor(peer);
    return ::fcntl(file.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
  }

  const std::byte *awaitOutbox(int64_t peer) const {
    Counter &rounds = mailboxes[peer].rounds;
    await(peer, rounds, [&] { return rounds != round - 1; });
    return outboxOf(peer);
  }

  /// Waits for a condition that the peer brings about by advancing the counter.
  void await(int64_t peer, Counter &counter, const auto &holds) const {
    // A peer that is running is seldom further behind than this, and waking takes as long.
    constexpr std::chrono::microseconds spinTime(200);
    constexpr timespec napTime{.tv_nsec = 100'000'000};
    Clock::time_point start = Clock::now();
    for (uint32_t seen = counter; !holds(); seen = counter) {
      Clock::duration waited = Clock::now() - start;
      if (waited < spinTime) {
        std::this_thread::yield(); // The peer may be waiting for this very core.
        continue;
      }
      if (isGone(peer) && !holds())
        throw members.lost(peer, "it has ended");
      if (waited >= members.timeout)
        throw members.timedOut(peer);
      ::syscall(SYS_futex, &counter, FUTEX_WAIT, seen, &napTime, nullptr, 0);
    }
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
