// The ranks along one mesh axis, and the means to pass bytes between them.
#pragma once

#include "acc/Support/Error.h"
#include "device/Device.h"

namespace acc::runtime::cpu {

using Source = std::span<const std::byte>;
using Target = std::span<std::byte>;

struct Membership {
  /// By position.
  std::vector<int64_t> ranks;
  int64_t position = 0;
  std::chrono::seconds timeout{};
  /// Sets the group's keys in the store apart from other groups'.
  std::string name;
  /// Where the others reach this member.
  std::string address = Placement().address;

  TimedOut timedOut(int64_t peer) const;
  RunError lost(int64_t peer, std::string_view reason) const;
};

/// All members make the same calls in the same order. Those sleep until the peers have done their
/// part, and throw RunError, naming the rank that failed.
class Group {
public:
  explicit Group(Membership membership) : members(std::move(membership)) {}
  virtual ~Group() = default;

  int64_t size() const { return std::ssize(members.ranks); }
  int64_t position() const { return members.position; }
  /// The most that a part of `exchange` may hold, a multiple of 64.
  virtual size_t partBytes() const = 0;

  /// Sends `parts[p]` to each position p. Returns what each position has for this one, which is as
  /// long as this one's own part, and good until the next call.
  virtual std::vector<Source> exchange(std::span<const Source> parts) = 0;
  /// Sends this position's part to all, and receives the others. None is longer than the first.
  virtual void gather(std::span<const Target> parts) = 0;

  /// These two concern only this member and the peer, which makes the other call.
  virtual void send(int64_t peer, Source bytes) = 0;
  virtual void receive(int64_t peer, Target bytes) = 0;

protected:
  Membership members;
};

/// Connects to the other members, which must be doing the same: through shared memory if they are
/// on one machine, and otherwise through TCP. `store` may be null if there are no others.
std::unique_ptr<Group> joinGroup(std::span<const program::MeshAxis> mesh, int64_t axis,
                                 const Placement &placement, Store *store);

std::unique_ptr<Group> joinByTcp(const Membership &members, Store *store);
/// Null for every member, after a warning, if one of them cannot share memory.
std::unique_ptr<Group> joinBySharedMemory(const Membership &members, Store &store);

/// What a span has of the bytes [start, start + size).
template <typename Span>
Span window(Span bytes, size_t start, size_t size) {
  Span rest = bytes.subspan(std::min(start, bytes.size()));
  return rest.first(std::min(size, rest.size()));
}

} // namespace acc::runtime::cpu
