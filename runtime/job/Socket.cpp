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

/// A null host with AI_PASSIVE is every address. Throws RunError.
Addresses resolve(const char *host, uint16_t port, int flags = 0, int family = AF_UNSPEC) {
  addrinfo hints{.ai_flags = flags, .ai_family = family, .ai_socktype = SOCK_STREAM};
  addrinfo *found = nullptr;
  if (int status = ::getaddrinfo(host, text(port).c_str(), &hints, &found); status != 0)
    throw RunError(::gai_strerror(status));
  return {found, ::freeaddrinfo};
}

Addresses addressToBind(const Endpoint &endpoint) {
  try {
    return resolve(endpoint.host == "localhost" ? loopback : endpoint.host.c_str(), endpoint.port,
                   AI_NUMERICHOST);
  } catch (const RunError &) {
    // The listener for every address of IPv6 takes those of IPv4 too.
    bool hasIpv6 = static_cast<bool>(Descriptor(::socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0)));
    return resolve(nullptr, endpoint.port, AI_PASSIVE, hasIpv6 ? AF_INET6 : AF_INET);
  }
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

Descriptor listenOn(const Endpoint &endpoint) {
  Addresses address = addressToBind(endpoint);
  Descriptor socket = openSocket(*address);
  // The closed connections of the job before must not hold the port.
  setOption(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  setOption(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  if (address->ai_family == AF_INET6)
    setOption(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (socket && ::bind(socket.get(), address->ai_addr, address->ai_addrlen) == 0 &&
      ::listen(socket.get(), SOMAXCONN) == 0)
    return socket;
  std::string reason = errno == EADDRINUSE      ? "it is already in use; choose another port"
                       : errno == EADDRNOTAVAIL ? "that is not an address of this machine"
                                                : systemError();
  throw InputError(text("cannot listen on ", endpoint.describe(), ": ", reason));
}

Descriptor connectTo(const Endpoint &endpoint, std::chrono::milliseconds patience) {
  Addresses addresses = resolve(endpoint.host.c_str(), endpoint.port);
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
