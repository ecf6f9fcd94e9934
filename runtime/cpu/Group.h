// The ranks along one mesh axis, connected by Gloo.
#pragma once

#include "Device.h"

namespace gloo {
class Context;
}

namespace acc::runtime::cpu {

class Group {
public:
  /// Bytes to send to a member, and room for those it sends in return. Either may be empty.
  struct Transfer {
    std::span<const std::byte> send;
    std::span<std::byte> receive;
  };

  /// Connects to the other members, which must be doing the same. `store` may be null if there are
  /// none.
  Group(std::span<const program::MeshAxis> mesh, int64_t axis, const Placement &placement,
        Store *store);

  int64_t size() const { return std::ssize(ranks); }
  int64_t position() const { return self; }

  /// Carries out `transfers[p]` with the member at each other position p, all at once, and sleeps
  /// until they are done. Throws RunError, naming the rank that failed.
  void exchange(std::span<const Transfer> transfers);

private:
  std::vector<int64_t> ranks;
  int64_t self;
  std::chrono::seconds timeout;
  std::shared_ptr<gloo::Context> context;
  uint64_t exchanges = 0;
};

} // namespace acc::runtime::cpu
