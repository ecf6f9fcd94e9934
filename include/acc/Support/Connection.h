// A blocking socket between two of acc's processes.
#pragma once

#include "acc/Support/Descriptor.h"
#include "acc/Support/Error.h"

#include <span>
#include <vector>

namespace acc {

class Disconnected : public RunError {
public:
  using RunError::RunError;
};

/// Sending and receiving throw Disconnected.
class Connection {
public:
  /// `peer` names the other end in errors.
  Connection(Descriptor socket, std::string peer)
      : socket(std::move(socket)), peer(std::move(peer)) {}

  /// Both parts leave together, which wakes the peer once.
  void send(std::span<const std::byte> first, std::span<const std::byte> second = {}) const;
  void receive(std::span<std::byte> bytes) const;
  std::string receiveText(size_t size) const;
  /// Whether receiving would begin at once.
  bool hasInput() const;

  template <typename T>
  void sendValue(const T &value, std::span<const std::byte> payload) const {
    send(std::as_bytes(std::span(&value, 1)), payload);
  }
  template <typename T>
  T receiveValue() const {
    T value{};
    receive(std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }

  /// From now on this process exits, with success, as soon as the other end closes: whatever it is
  /// doing then is of use to nobody.
  void endWithPeer();

private:
  size_t moved(ssize_t count) const;
  size_t fillBuffer() const;

  Descriptor socket;
  std::string peer;
  bool endsWithPeer = false;
  /// A short message takes one system call, not one for each of its parts.
  mutable std::vector<std::byte> buffer = std::vector<std::byte>(1 << 14);
  mutable std::span<const std::byte> unread;
  mutable bool expectsMore = false;
};

} // namespace acc
