#include "acc/Support/Connection.h"

#include <algorithm>
#include <array>
#include <chrono>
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

void Connection::send(std::span<const std::byte> first, std::span<const std::byte> second) const {
  while (!first.empty() || !second.empty()) {
    std::array parts{iovec{const_cast<std::byte *>(first.data()), first.size()},
                     iovec{const_cast<std::byte *>(second.data()), second.size()}};
    msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
    size_t count = moved(::sendmsg(socket.get(), &message, MSG_NOSIGNAL));
    size_t ofFirst = std::min(count, first.size());
    first = first.subspan(ofFirst);
    second = second.subspan(count - ofFirst);
  }
}

/// Waking a thread on an idle core takes longer than a small call does. So while messages come in
/// quick succession, this one stays awake for the next.
size_t Connection::fillBuffer() const {
  constexpr std::chrono::microseconds briefWait(1000);
  auto isBrief = [start = std::chrono::steady_clock::now(), briefWait] {
    return std::chrono::steady_clock::now() - start < briefWait;
  };
  while (expectsMore && !hasInput() && isBrief())
    std::this_thread::yield();
  size_t count = moved(::recv(socket.get(), buffer.data(), buffer.size(), 0));
  expectsMore = isBrief();
  return count;
}

void Connection::receive(std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    if (unread.empty() && bytes.size() >= buffer.size()) {
      bytes = bytes.subspan(moved(::recv(socket.get(), bytes.data(), bytes.size(), MSG_WAITALL)));
      continue;
    }
    if (unread.empty())
      unread = {buffer.data(), fillBuffer()};
    size_t count = std::min(bytes.size(), unread.size());
    std::copy_n(unread.begin(), count, bytes.begin());
    bytes = bytes.subspan(count);
    unread = unread.subspan(count);
  }
}

std::string Connection::receiveText(size_t size) const {
  std::string bytes(size, '\0');
  receive(std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

bool Connection::hasInput() const {
  pollfd watched{.fd = socket.get(), .events = POLLIN};
  return !unread.empty() || ::poll(&watched, 1, 0) > 0;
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
