// A group that is connected by Gloo.
#include "cpu/Group.h"

#include <csignal>
#include <future>
#include <gloo/rendezvous/context.h>
#include <gloo/transport/tcp/device.h>
#include <gloo/transport/unbound_buffer.h>
#include <sched.h>

namespace acc::runtime::cpu {
namespace {

/// The job's store as Gloo sees it, with keys private to one group.
class GroupStore final : public gloo::rendezvous::Store {
public:
  GroupStore(runtime::Store &store, std::string prefix) : store(store), prefix(std::move(prefix)) {}

  void set(const std::string &key, const std::vector<char> &data) override {
    store.set(prefix + key, {data.begin(), data.end()});
  }
  std::vector<char> get(const std::string &key) override {
    std::string value = store.get(prefix + key);
    return {value.begin(), value.end()};
  }
  using Store::wait;
  void wait(const std::vector<std::string> &keys) override {
    for (const std::string &key : keys)
      store.get(prefix + key);
  }

private:
  runtime::Store &store;
  std::string prefix;
};

/// Gloo's event thread spins while another thread holds a connection's lock. Were it to preempt
/// that thread on waking, it would spin away a whole time slice, some 4 ms at every exchange. So
/// it is started from a thread whose scheduling policy, which it inherits, never preempts.
std::shared_ptr<gloo::transport::Device> openNetwork(const std::string &address) {
  auto open = [&] {
    sched_param noPriority{};
    ::sched_setscheduler(0, SCHED_BATCH, &noPriority); // If refused, only speed is lost.
    return gloo::transport::tcp::CreateDevice(address.c_str());
  };
  return std::async(std::launch::async, open).get();
}

class GlooGroup final : public Group {
public:
  GlooGroup(const Membership &membership, Store *store);

  size_t partBytes() const override { return scratch.size() / size() / 64 * 64; }

  std::vector<Source> exchange(std::span<const Source> parts) override {
    std::vector<Transfer> transfers(size());
    std::vector<Source> received(size());
    for (int64_t p = 0; p < size(); ++p) {
      transfers[p] = {parts[p], Target(scratch).subspan(p * partBytes(), parts[position()].size())};
      received[p] = p == position() ? parts[p] : transfers[p].receive;
    }
    carryOut(transfers);
    return received;
  }

  void gather(std::span<const Target> parts) override {
    std::vector<Transfer> transfers(size());
    for (int64_t p = 0; p < size(); ++p)
      transfers[p] = {parts[position()], parts[p]};
    carryOut(transfers);
  }

  void send(int64_t peer, Source bytes) override { carryOut(peer, {bytes, {}}); }
  void receive(int64_t peer, Target bytes) override { carryOut(peer, {{}, bytes}); }

private:
  /// Bytes to send to a member, and room for those it sends in return. Either may be empty.
  struct Transfer {
    Source send;
    Target receive;
  };

  /// Does `transfers[p]` with the member at each other position p, all at once.
  void carryOut(std::span<const Transfer> transfers);
  void carryOut(int64_t peer, Transfer transfer) {
    std::vector<Transfer> transfers(size());
    transfers[peer] = transfer;
    carryOut(transfers);
  }

  std::shared_ptr<gloo::Context> context;
  /// With each member.
  std::vector<uint64_t> exchanges = std::vector<uint64_t>(size());
  /// Where the peers' parts land.
  std::vector<std::byte> scratch = std::vector<std::byte>(4 << 20);
};

GlooGroup::GlooGroup(const Membership &membership, Store *store) : Group(membership) {
  if (size() == 1)
    return;
  // Gloo writes to its sockets without MSG_NOSIGNAL. A dead peer should be an error, not our death.
  std::signal(SIGPIPE, SIG_IGN);
  auto network = openNetwork(members.address);
  auto connected = std::make_shared<gloo::rendezvous::Context>(position(), size());
  connected->setTimeout(members.timeout);
  GroupStore addresses(*store, "gloo/" + members.name);
  connected->connectFullMesh(addresses, network);
  context = connected;
}

void GlooGroup::carryOut(std::span<const Transfer> transfers) {
  struct Buffers {
    std::unique_ptr<gloo::transport::UnboundBuffer> send, receive;
  };
  std::vector<Buffers> buffers(size());
  auto start = std::chrono::steady_clock::now();

  // Each member starts with its neighbour, so that they do not all call on the same one.
  auto forEachPeer = [&](auto action) {
    for (int64_t distance = 1; distance < size(); ++distance) {
      auto peer = static_cast<int>((position() + distance) % size());
      try {
        action(peer, transfers[peer], buffers[peer]);
      } catch (const gloo::IoException &error) {
        if (std::chrono::steady_clock::now() - start >= members.timeout)
          throw members.timedOut(peer);
        throw members.lost(peer, error.what());
      }
    }
  };
  forEachPeer([&](int peer, const Transfer &transfer, Buffers &pending) {
    if (transfer.receive.empty() && transfer.send.empty())
      return;
    uint64_t slot = exchanges[peer]++;
    if (!transfer.receive.empty()) {
      pending.receive =
          context->createUnboundBuffer(transfer.receive.data(), transfer.receive.size());
      pending.receive->recv(peer, slot);
    }
    if (!transfer.send.empty()) {
      pending.send = context->createUnboundBuffer(const_cast<std::byte *>(transfer.send.data()),
                                                  transfer.send.size());
      pending.send->send(peer, slot);
    }
  });
  forEachPeer([](int, const Transfer &, Buffers &pending) {
    if (pending.receive)
      pending.receive->waitRecv();
    if (pending.send)
      pending.send->waitSend();
  });
}

} // namespace

std::unique_ptr<Group> joinByGloo(const Membership &members, Store *store) {
  return std::make_unique<GlooGroup>(members, store);
}

} // namespace acc::runtime::cpu
