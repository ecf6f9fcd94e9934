#include "job/StoreServer.h"

#include "acc/Support/Error.h"
#include "acc/Support/Flags.h"
#include "acc/Support/Text.h"

#include <algorithm>
#include <array>
#include <netinet/in.h>
#include <poll.h>
#include <random>
#include <sys/socket.h>

namespace acc::runtime {

/// What a connection may cost before it has shown the token.
constexpr size_t longestHello = 256;
constexpr int64_t mostStrangers = 64;

static bool wouldBlock() { return errno == EAGAIN || errno == EINTR; }

StoreServer::StoreServer()
    : listener(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto *generic = reinterpret_cast<sockaddr *>(&address);
  socklen_t length = sizeof address;
  if (!listener || ::bind(listener.get(), generic, length) != 0 ||
      ::listen(listener.get(), SOMAXCONN) != 0 ||
      ::getsockname(listener.get(), generic, &length) != 0)
    throw RunError(text("cannot listen on 127.0.0.1: ", systemError()));
  boundPort = ntohs(address.sin_port);

  std::random_device entropy;
  secret = text(std::hex, entropy(), '-', entropy(), '-', entropy(), '-', entropy());
}

void StoreServer::serve(std::chrono::milliseconds patience, int also) {
  std::vector<pollfd> watched{{listener.get(), POLLIN}, {also, POLLIN}};
  for (const Connection &connection : connections)
    watched.push_back({connection.socket.get(),
                       static_cast<short>(connection.unsent.empty() ? POLLIN : POLLIN | POLLOUT)});
  if (::poll(watched.data(), watched.size(), static_cast<int>(patience.count())) < 0 &&
      errno != EINTR)
    throw RunError(text("cannot wait for the ranks: ", systemError()));

  if (watched[0].revents != 0)
    accept();
  connections.remove_if([&](Connection &connection) { return !receive(connection); });
  connections.remove_if([&](Connection &connection) { return !answer(connection); });
}

std::optional<std::string> StoreServer::find(const std::string &key) const {
  auto found = table.find(key);
  return found == table.end() ? std::nullopt : std::optional(found->second);
}

void StoreServer::accept() {
  Descriptor socket(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!socket && (errno == EMFILE || errno == ENFILE))
    throw RunError(text("cannot accept a rank's connection: ", systemError()));
  if (!socket)
    return;
  auto stranger = [](const Connection &connection) { return !connection.rank; };
  if (std::ranges::count_if(connections, stranger) >= mostStrangers)
    connections.erase(std::ranges::find_if(connections, stranger));
  connections.push_back({std::move(socket)});
}

bool StoreServer::receive(Connection &connection) {
  std::array<char, 16384> buffer;
  ssize_t count = ::recv(connection.socket.get(), buffer.data(), buffer.size(), 0);
  if (count <= 0)
    return count < 0 && wouldBlock();
  connection.received.append(buffer.data(), count);
  try {
    while (auto message =
               takeMessage(connection.received, connection.rank ? longestMessage : longestHello))
      if (!handle(connection, std::move(*message)))
        return false;
    return true;
  } catch (const std::runtime_error &) {
    return false; // Whoever sends nonsense is not one of our ranks, and must not end the job.
  }
}

bool StoreServer::handle(Connection &connection, Message message) {
  if (!connection.rank) {
    if (message.kind != MessageKind::Hello || message.key != secret)
      return false;
    connection.rank = parseInteger(message.value, 0, mostRanks - 1);
    return true;
  }
  switch (message.kind) {
  case MessageKind::Set:
    table[message.key] = std::move(message.value);
    return true;
  case MessageKind::Get:
    connection.awaitedKey = std::move(message.key);
    return true;
  case MessageKind::BadInput:
  case MessageKind::Failure:
    reports.push_back(
        {*connection.rank, message.kind == MessageKind::BadInput, std::move(message.value)});
    return true;
  case MessageKind::Hello:
    break;
  }
  return false;
}

bool StoreServer::answer(Connection &connection) {
  if (connection.awaitedKey && table.contains(*connection.awaitedKey)) {
    connection.unsent += encode({MessageKind::Set, "", table.at(*connection.awaitedKey)});
    connection.awaitedKey.reset();
  }
  if (connection.unsent.empty())
    return true;
  ssize_t count = ::send(connection.socket.get(), connection.unsent.data(),
                         connection.unsent.size(), MSG_NOSIGNAL);
  if (count < 0)
    return wouldBlock();
  connection.unsent.erase(0, count);
  return true;
}

} // namespace acc::runtime
