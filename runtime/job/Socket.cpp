#include "job/Socket.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <array>
#include <fcntl.h>
#include <memory>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

namespace acc::runtime {
namespace {

using Addresses = std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)>;

/// Throws RunError.
Addresses resolve(const Endpoint &endpoint) {
  addrinfo hints{.ai_family = AF_UNSPEC, .ai_socktype = SOCK_STREAM};
  addrinfo *found = nullptr;
  if (int status =
          ::getaddrinfo(endpoint.host.c_str(), text(endpoint.port).c_str(), &hints, &found);
      status != 0)
    throw RunError(::gai_strerror(status));
  return {found, ::freeaddrinfo};
}

Descriptor openSocket(const addrinfo &address) {
  return Descriptor(::socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

void setOption(const Descriptor &socket, int level, int option, int value) {
  ::setsockopt(socket.get(), level, option, &value, sizeof value);
}

/// Returns the error's number, or 0.
int awaitConnection(const Descriptor &socket, std::chrono::milliseconds patience) {
  pollfd watched{socket.get(), POLLOUT};
  int ready = 0;
  do {
    ready = ::poll(&watched, 1, static_cast<int>(patience.count()));
  } while (ready < 0 && errno == EINTR);
  int error = ETIMEDOUT;
  socklen_t length = sizeof error;
  if (ready > 0)
    ::getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &length);
  // Where nobody listens, the kernel may hand out the very port that is being called.
  return error == 0 && localEnd(socket) == remoteEnd(socket) ? ECONNREFUSED : error;
}

Endpoint endOf(const Descriptor &socket, decltype(&::getsockname) ask) {
  sockaddr_storage storage{};
  auto *address = reinterpret_cast<sockaddr *>(&storage);
  socklen_t length = sizeof storage;
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (ask(socket.get(), address, &length) != 0 ||
      ::getnameinfo(address, length, host.data(), host.size(), port.data(), port.size(),
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
    throw RunError(systemError());
  constexpr std::string_view ipv4InIpv6 = "::ffff:";
  std::string_view name = host.data();
  if (name.starts_with(ipv4InIpv6))
    name.remove_prefix(ipv4InIpv6.size());
  return {std::string(name), static_cast<uint16_t>(std::stoi(port.data()))};
}

} // namespace

std::string Endpoint::describe() const { return text("port ", port, " of ", host); }

Descriptor listenOn(const Endpoint &endpoint) try {
  Addresses addresses = resolve(endpoint);
  Descriptor chosen;
  int error = EADDRNOTAVAIL;
  for (const addrinfo *address = addresses.get(); address && error != EADDRINUSE;
       address = address->ai_next) {
    Descriptor socket = openSocket(*address);
    // The closed connections of the job before must not hold the port.
    setOption(socket, SOL_SOCKET, SO_REUSEADDR, 1);
    setOption(socket, IPPROTO_TCP, TCP_NODELAY, 1);
    if (!socket || ::bind(socket.get(), address->ai_addr, address->ai_addrlen) != 0)
      error = errno;
    else if (!chosen || isLoopback(localEnd(chosen).host))
      chosen = std::move(socket);
  }
  if (chosen && error != EADDRINUSE) {
    if (::listen(chosen.get(), SOMAXCONN) == 0)
      return chosen;
    error = errno;
  }
  throw RunError(error == EADDRINUSE      ? "it is already in use; choose another port"
                 : error == EADDRNOTAVAIL ? "that is not an address of this machine"
                                          : std::generic_category().message(error));
} catch (const RunError &error) {
  throw InputError(text("cannot listen on ", endpoint.describe(), ": ", error.what()));
}

Descriptor connectTo(const Endpoint &endpoint, std::chrono::milliseconds patience) {
  Addresses addresses = resolve(endpoint);
  int error = 0;
  for (const addrinfo *address = addresses.get(); address; address = address->ai_next) {
    Descriptor socket = openSocket(*address);
    bool begun = socket && (::connect(socket.get(), address->ai_addr, address->ai_addrlen) == 0 ||
                            errno == EINPROGRESS);
    error = begun ? awaitConnection(socket, patience) : errno;
    if (error != 0)
      continue;
    ::fcntl(socket.get(), F_SETFL, 0);
    setOption(socket, IPPROTO_TCP, TCP_NODELAY, 1);
    return socket;
  }
  throw RunError(std::generic_category().message(error));
}

Endpoint localEnd(const Descriptor &socket) { return endOf(socket, ::getsockname); }
Endpoint remoteEnd(const Descriptor &socket) { return endOf(socket, ::getpeername); }

} // namespace acc::runtime
