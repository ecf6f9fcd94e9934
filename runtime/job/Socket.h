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

/// Of a numeric address.
inline bool isLoopback(const std::string &host) {
  return host.starts_with("127.") || host == "::1";
}

/// A non-blocking listener on one address: the first of the host's that this machine has, and a
/// loopback one last. Port 0 lets the kernel choose. Throws InputError.
Descriptor listenOn(const Endpoint &endpoint);

/// A blocking socket that sends without delay. Throws RunError, with the bare reason.
Descriptor connectTo(const Endpoint &endpoint, std::chrono::milliseconds patience);

/// Both with numeric hosts.
Endpoint localEnd(const Descriptor &socket);
Endpoint remoteEnd(const Descriptor &socket);

} // namespace acc::runtime
