// TCP sockets, over IPv4 or IPv6.
#pragma once

#include "acc/Support/Descriptor.h"

#include <chrono>
#include <cstdint>

namespace acc::runtime {

inline constexpr const char *loopback = "127.0.0.1";

struct Endpoint {
  /// A name or a numeric address.
  std::string host = loopback;
  uint16_t port = 0;

  bool operator==(const Endpoint &) const = default;
  /// "port 29500 of node1".
  std::string describe() const;
};

/// A non-blocking listener. A numeric address, or "localhost", is listened on alone. Any other name
/// may mean another address to the callers, so it stands for all of this machine's. Port 0 lets the
/// kernel choose. Throws InputError.
Descriptor listenOn(const Endpoint &endpoint);

/// A blocking socket that sends without delay. Throws RunError, with the bare reason.
Descriptor connectTo(const Endpoint &endpoint, std::chrono::milliseconds patience);

/// Both with numeric hosts.
Endpoint localEnd(const Descriptor &socket);
Endpoint remoteEnd(const Descriptor &socket);

} // namespace acc::runtime
