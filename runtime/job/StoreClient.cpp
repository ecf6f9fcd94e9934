#include "job/StoreClient.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <array>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

namespace acc::runtime {

StoreClient::StoreClient(uint16_t port, const std::string &token, int64_t rank,
                         std::chrono::seconds timeout)
    : socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)), timeout(timeout) {
  sockaddr_in address{
      .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  timeval limit{.tv_sec = timeout.count()};
  int on = 1;
  if (!socket || ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0 ||
      ::setsockopt(socket.get(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit) != 0 ||
      ::connect(socket.get(), reinterpret_cast<sockaddr *>(&address), sizeof address) != 0)
    throw RunError(text("cannot reach acc-launch on port ", port, ": ", systemError()));
  send({MessageKind::Hello, token, std::to_string(rank)});
}

void StoreClient::send(const Message &message) {
  std::string bytes = encode(message);
  for (std::string_view rest = bytes; !rest.empty();) {
    ssize_t count = ::send(socket.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count >= 0)
      rest.remove_prefix(count);
    else if (errno != EINTR)
      throw RunError(text("lost the connection to acc-launch: ", systemError()));
  }
}

void StoreClient::set(const std::string &key, const std::string &value) {
  send({MessageKind::Set, key, value});
}

std::string StoreClient::get(const std::string &key) {
  send({MessageKind::Get, key, ""});
  for (std::array<char, 4096> buffer{};;) {
    if (std::optional<Message> answer = takeMessage(received))
      return answer->value;
    ssize_t count = ::recv(socket.get(), buffer.data(), buffer.size(), 0);
    if (count > 0)
      received.append(buffer.data(), count);
    else if (count < 0 && errno == EAGAIN)
      throw RunError(text("timed out after ", timeout.count(), " s waiting for another rank (", key,
                          "); acc-launch --timeout sets the limit"));
    else if (count == 0 || errno != EINTR)
      throw RunError("lost the connection to acc-launch");
  }
}

} // namespace acc::runtime
