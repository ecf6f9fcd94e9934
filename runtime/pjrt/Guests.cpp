#include "pjrt/Guests.h"

#include "acc/Support/Flags.h"
#include "acc/Support/Json.h"
#include "acc/Support/Text.h"
#include "job/Link.h"

#include <fcntl.h>

namespace acc::runtime::pjrt {
namespace {

struct Request {
  enum Kind : int64_t { Write, Read, HandIn, Collect } kind = Write;
  program::Offset offset = 0;
  /// That follow, or that are wanted.
  int64_t bytes = 0;
};

struct Answer {
  enum Kind : int64_t { Done, Failed, Late } kind = Done;
  int64_t bytes = 0;
};

std::string keyOf(const Placement &placement) {
  return text("pjrt/station ",
              placement.machineOf.empty() ? 0 : placement.machineOf[placement.rank]);
}

std::vector<std::byte> receiveBytes(const Connection &peer, int64_t count) {
  std::vector<std::byte> bytes(count);
  peer.receive(bytes);
  return bytes;
}

void reply(const Connection &guest, Answer::Kind kind, std::span<const std::byte> bytes = {}) {
  guest.sendValue(Answer{kind, std::ssize(bytes)}, bytes);
}

void serveNext(Station &station, int64_t localRank, const Connection &guest) {
  auto [kind, offset, count] = guest.receiveValue<Request>();
  if (kind == Request::HandIn)
    return station.handIn(localRank, receiveBytes(guest, count));
  std::vector<std::byte> bytes =
      kind == Request::Write ? receiveBytes(guest, count) : std::vector<std::byte>(count);
  try {
    if (kind == Request::Write)
      station.write(localRank, offset, std::exchange(bytes, {}));
    else if (kind == Request::Read)
      station.read(localRank, offset, bytes);
    else
      bytes = station.collect(localRank);
  } catch (const RunError &error) {
    return reply(guest, dynamic_cast<const TimedOut *>(&error) ? Answer::Late : Answer::Failed,
                 std::as_bytes(std::span(std::string_view(error.what()))));
  }
  reply(guest, Answer::Done, bytes);
}

void serve(Station &station, int64_t localRank, Descriptor socket) try {
  Connection guest(std::move(socket), "a guest");
  reply(guest, Answer::Done); // A listener reads past the hello, so the guest has sent no more.
  for (;;)
    serveNext(station, localRank, guest);
} catch (const Disconnected &) { // NOLINT(bugprone-empty-catch): if it died, the launcher says so.
}

Descriptor callHost(const Placement &placement, const Json &place) {
  return connectTo({.port = place[0]}, placement.timeout);
}

} // namespace

std::vector<std::jthread> hostGuests(Station &station, const Placement &placement, Store *store) {
  if (placement.localRanks == 1)
    return {};
  Listener listener(Endpoint{});
  std::string token = newToken();
  store->set(keyOf(placement), Json{listener.endpoint().port, token}.dump());
  std::map<int64_t, Descriptor> sockets;
  for (Clock::time_point start = Clock::now(); std::ssize(sockets) + 1 < placement.localRanks;) {
    if (Clock::now() - start > placement.timeout)
      throw TimedOut("timed out waiting for this machine's other ranks");
    Watchlist watched;
    listener.addTo(watched);
    waitForAny(watched, std::chrono::seconds(1));
    for (const auto &[link, hello] : listener.callers())
      if (isSameToken(hello.key, token))
        sockets[parseInteger(hello.value, 1, placement.localRanks - 1)] =
            Descriptor(::fcntl(link.socket().get(), F_DUPFD_CLOEXEC, 0));
  }
  std::vector<std::jthread> threads;
  threads.reserve(sockets.size());
  for (auto &[localRank, socket] : sockets)
    threads.emplace_back(serve, std::ref(station), localRank, std::move(socket));
  return threads;
}

Guest::Guest(const Placement &placement, Store &store)
    : host(callHost(placement, Json::parse(store.get(keyOf(placement)))),
           "this machine's first rank") {
  std::string hello = encode(
      {MessageKind::Hello, Json::parse(store.get(keyOf(placement)))[1], text(placement.localRank)});
  host.send(std::as_bytes(std::span(hello)));
  answer();
}

std::vector<std::byte> Guest::answer() const {
  auto [kind, count] = host.receiveValue<Answer>();
  if (kind == Answer::Late)
    throw TimedOut(host.receiveText(count));
  if (kind == Answer::Failed)
    throw RunError(host.receiveText(count));
  return receiveBytes(host, count);
}

void Guest::write(program::Address address, std::span<const std::byte> bytes) const {
  host.sendValue(Request{Request::Write, address.offset, std::ssize(bytes)}, bytes);
  answer();
}

void Guest::read(program::Address address, std::span<std::byte> bytes) const {
  host.sendValue(Request{Request::Read, address.offset, std::ssize(bytes)}, {});
  std::ranges::copy(answer(), bytes.begin());
}

void Guest::handIn(std::span<const std::byte> feed) const {
  host.sendValue(Request{Request::HandIn, 0, std::ssize(feed)}, feed);
}

std::vector<std::byte> Guest::collect() const {
  host.sendValue(Request{Request::Collect}, {});
  return answer();
}

} // namespace acc::runtime::pjrt
