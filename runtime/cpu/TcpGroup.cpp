// A group in which every two members have a connection.
#include "acc/Support/Flags.h"
#include "acc/Support/Json.h"
#include "acc/Support/Text.h"
#include "cpu/Group.h"
#include "job/Link.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

namespace acc::runtime::cpu {
namespace {

class TcpGroup final : public Group {
public:
  TcpGroup(const Membership &membership, Store *store) : Group(membership), sockets(size()) {
    if (size() > 1)
      connectAll(*store);
  }

  size_t partBytes() const override { return scratch.size() / size() / 64 * 64; }

  std::vector<Source> exchange(std::span<const Source> parts) override {
    std::vector<Transfer> transfers;
    std::vector<Source> received(parts.begin(), parts.end());
    for (int64_t peer : peers()) {
      Target room = Target(scratch).subspan(peer * partBytes(), parts[position()].size());
      transfers.push_back({peer, parts[peer], room});
      received[peer] = room;
    }
    carryOut(std::move(transfers));
    return received;
  }

  void gather(std::span<const Target> parts) override {
    std::vector<Transfer> transfers;
    for (int64_t peer : peers())
      transfers.push_back({peer, parts[position()], parts[peer]});
    carryOut(std::move(transfers));
  }

  void send(int64_t peer, Source bytes) override { carryOut({{peer, bytes, {}}}); }
  void receive(int64_t peer, Target bytes) override { carryOut({{peer, {}, bytes}}); }

private:
  /// What is left to send to a member, and to receive from it.
  struct Transfer {
    int64_t peer = 0;
    Source send;
    Target receive;
  };

  /// From the neighbour on, so that the members do not all start with the same one.
  std::vector<int64_t> peers() const {
    std::vector<int64_t> all;
    for (int64_t distance = 1; distance < size(); ++distance)
      all.push_back((position() + distance) % size());
    return all;
  }

  /// Each member calls those before it, with the token that they have left in the job's store.
  void connectAll(Store &store) {
    auto keyOf = [&](int64_t member) { return text("tcp/", members.name, member); };
    Listener listener(Endpoint{members.address});
    std::string token = newToken();
    store.set(keyOf(position()), Json{members.address, listener.endpoint().port, token}.dump());
    for (int64_t peer = 0; peer < position(); ++peer)
      call(peer, Json::parse(store.get(keyOf(peer))));

    Clock::time_point deadline = Clock::now() + members.timeout;
    for (int64_t awaited = position() + 1; awaited < size();) {
      if (Clock::now() > deadline)
        throw members.timedOut(awaited);
      Watchlist watched;
      listener.addTo(watched);
      waitForAny(watched, std::chrono::seconds(1));
      for (const auto &[link, hello] : listener.callers())
        if (isSameToken(hello.key, token))
          admit(parseInteger(hello.value, position() + 1, size() - 1), link.socket());
      while (awaited < size() && sockets[awaited])
        ++awaited;
    }
  }

  /// It sends nothing more before it is admitted, since a listener reads past the hello.
  void call(int64_t peer, const Json &place) {
    try {
      sockets[peer] = connectTo({place[0], place[1]}, members.timeout);
    } catch (const RunError &error) {
      throw members.lost(peer, error.what());
    }
    std::string hello = encode({MessageKind::Hello, place[2], text(position())});
    std::array<std::byte, 1> admission{};
    carryOut({{peer, std::as_bytes(std::span(hello)), admission}});
  }

  void admit(int64_t peer, const Descriptor &socket) {
    sockets[peer] = Descriptor(::fcntl(socket.get(), F_DUPFD_CLOEXEC, 0));
    int on = 1;
    ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    send(peer, std::array<std::byte, 1>());
  }

  /// All at once, since a peer may have to send before it receives.
  void carryOut(std::vector<Transfer> transfers) {
    Clock::time_point deadline = Clock::now() + members.timeout;
    while (true) {
      Watchlist watched;
      for (Transfer &transfer : transfers)
        advance(transfer);
      std::erase_if(transfers,
                    [](const Transfer &x) { return x.send.empty() && x.receive.empty(); });
      for (const auto &[peer, unsent, missing] : transfers)
        watched.push_back(
            {sockets[peer].get(),
             static_cast<short>((unsent.empty() ? 0 : POLLOUT) | (missing.empty() ? 0 : POLLIN))});
      if (transfers.empty())
        return;
      if (Clock::now() > deadline)
        throw members.timedOut(transfers.front().peer);
      waitForAny(watched, std::chrono::milliseconds(100));
    }
  }

  void advance(Transfer &transfer) {
    auto moved = [&](ssize_t count) -> size_t {
      if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR))
        throw members.lost(transfer.peer, count == 0 ? "it was closed" : systemError());
      return std::max<ssize_t>(count, 0);
    };
    int socket = sockets[transfer.peer].get();
    if (Source &bytes = transfer.send; !bytes.empty())
      bytes = bytes.subspan(
          moved(::send(socket, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL)));
    if (Target &room = transfer.receive; !room.empty())
      room = room.subspan(moved(::recv(socket, room.data(), room.size(), MSG_DONTWAIT)));
  }

  std::vector<Descriptor> sockets;
  /// Where the peers' parts land.
  std::vector<std::byte> scratch = std::vector<std::byte>(4 << 20);
};

} // namespace

std::unique_ptr<Group> joinByTcp(const Membership &members, Store *store) {
  return std::make_unique<TcpGroup>(members, store);
}

} // namespace acc::runtime::cpu
