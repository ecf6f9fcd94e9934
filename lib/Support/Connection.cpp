#include "acc/Support/Connection.h"

#include <poll.h>
#include <sys/socket.h>
#include <thread>

namespace acc {

size_t Connection::moved(ssize_t count) const {
  if (count > 0 || (count < 0 && errno == EINTR))
    return std::max<ssize_t>(count, 0);
  if (endsWithPeer)
    ::_exit(0);
  throw Disconnected("lost the connection to " + peer);
}

void Connection::send(std::span<const std::byte> bytes) const {
  while (!bytes.empty())
    bytes = bytes.subspan(moved(::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL)));
}

void Connection::receive(std::span<std::byte> bytes) const {
  while (!bytes.empty())
    bytes = bytes.subspan(moved(::recv(socket.get(), bytes.data(), bytes.size(), MSG_WAITALL)));
}

std::string Connection::receiveText(size_t size) const {
  std::string bytes(size, '\0');
  receive(std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

bool Connection::hasInput() const {
  pollfd watched{.fd = socket.get(), .events = POLLIN};
  return ::poll(&watched, 1, 0) > 0;
}

void Connection::endWithPeer() {
  endsWithPeer = true;
  std::thread([watched = pollfd{.fd = socket.get(), .events = POLLRDHUP}]() mutable {
    while (::poll(&watched, 1, -1) < 0) {
    }
    ::_exit(0);
  }).detach();
}

} // namespace acc
