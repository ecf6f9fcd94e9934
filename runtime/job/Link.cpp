#include "job/Link.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <array>
#include <sys/socket.h>

namespace acc::runtime {

/// What strangers may cost.
constexpr size_t longestHello = 1024;
constexpr size_t mostStrangers = 64;

constexpr std::chrono::seconds beatInterval(1);

static bool wouldBlock() { return errno == EAGAIN || errno == EINTR; }

void waitForAny(Watchlist watched, std::chrono::milliseconds patience) {
  if (::poll(watched.data(), watched.size(), static_cast<int>(patience.count())) < 0 &&
      errno != EINTR)
    throw RunError(text("cannot wait for the job's connections: ", systemError()));
}

void Link::send(const Message &message) {
  unsent += encode(message);
  flush();
}

void Link::flush() {
  if (unsent.empty())
    return;
  // A failure is left for reading to find, so that the other side's last words are not lost.
  ssize_t count =
      ::send(connection.get(), unsent.data(), unsent.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
  unsent.erase(0, count >= 0 ? count : wouldBlock() ? 0 : unsent.size());
}

bool Link::readMore() {
  std::array<char, 16384> buffer;
  ssize_t count = ::recv(connection.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
  if (count <= 0) {
    broken = count == 0 || !wouldBlock();
    return false;
  }
  received.append(buffer.data(), count);
  lastHeard = Clock::now();
  return true;
}

std::optional<Message> Link::receive(size_t longest) {
  flush();
  try {
    while (!broken) {
      std::optional<Message> message = takeMessage(received, longest);
      bool isBeat = message && message->kind == MessageKind::Set && message->key.empty();
      // A stranger's beats are not skipped, or a stream of them would keep us here.
      if (message && (!isBeat || longest < longestMessage))
        return message;
      if (!message && !readMore())
        break;
    }
  } catch (const RunError &) {
    broken = true; // Whoever sends nonsense is not of this job, and must not end it.
  }
  return std::nullopt;
}

void Link::beat() {
  if (Clock::now() - lastBeat < beatInterval || !unsent.empty())
    return;
  lastBeat = Clock::now();
  send({MessageKind::Set, "", ""});
}

pollfd Link::watched() const {
  return {broken ? -1 : connection.get(),
          static_cast<short>(unsent.empty() ? POLLIN : POLLIN | POLLOUT)};
}

void Listener::addTo(Watchlist &watched) const {
  watched.push_back({listener.get(), POLLIN});
  for (const Link &stranger : strangers)
    watched.push_back(stranger.watched());
}

std::vector<Listener::Caller> Listener::callers() {
  if (Descriptor socket(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC)); socket)
    strangers.emplace_back(std::move(socket));
  else if (errno == EMFILE || errno == ENFILE)
    throw RunError(text("cannot accept a connection: ", systemError()));

  std::vector<Caller> known;
  strangers.remove_if([&](Link &stranger) {
    std::optional<Message> first = stranger.receive(longestHello);
    if (!first)
      return stranger.isBroken();
    if (first->kind == MessageKind::Hello)
      known.push_back({std::move(stranger), std::move(*first)});
    return true;
  });
  if (strangers.size() > mostStrangers)
    strangers.pop_front();
  return known;
}

} // namespace acc::runtime
