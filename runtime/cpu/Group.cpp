#include "cpu/Group.h"

#include "Mesh.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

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
std::shared_ptr<gloo::transport::Device> openLoopback() {
  auto open = [] {
    sched_param noPriority{};
    ::sched_setscheduler(0, SCHED_BATCH, &noPriority); // If refused, only speed is lost.
    return gloo::transport::tcp::CreateDevice("127.0.0.1");
  };
  return std::async(std::launch::async, open).get();
}

} // namespace

Group::Group(std::span<const program::MeshAxis> mesh, int64_t axis, const Placement &placement,
             Store *store)
    : ranks(axisGroup(mesh, axis, placement.rank)), self(axisPosition(mesh, axis, placement.rank)),
      timeout(placement.timeout) {
  if (size() == 1)
    return;
  // Gloo writes to its sockets without MSG_NOSIGNAL. A dead peer should be an error, not our death.
  std::signal(SIGPIPE, SIG_IGN);
  auto network = openLoopback();
  auto members = std::make_shared<gloo::rendezvous::Context>(self, size());
  members->setTimeout(timeout);
  GroupStore addresses(*store, text("gloo/", mesh[axis].name, '/', ranks[0], '/'));
  members->connectFullMesh(addresses, network);
  context = members;
}

void Group::exchange(std::span<const Transfer> transfers) {
  struct Buffers {
    std::unique_ptr<gloo::transport::UnboundBuffer> send, receive;
  };
  std::vector<Buffers> buffers(size());
  uint64_t slot = exchanges++;
  auto start = std::chrono::steady_clock::now();

  // Each member starts with its neighbour, so that they do not all call on the same one.
  auto forEachPeer = [&](auto action) {
    for (int64_t distance = 1; distance < size(); ++distance) {
      auto peer = static_cast<int>((self + distance) % size());
      try {
        action(peer, transfers[peer], buffers[peer]);
      } catch (const gloo::IoException &error) {
        if (std::chrono::steady_clock::now() - start >= timeout)
          throw RunError(text("timed out after ", timeout.count(), " s waiting for rank ",
                              ranks[peer], "; acc-launch --timeout sets the limit"));
        throw RunError(text("lost the connection to rank ", ranks[peer], ": ", error.what()));
      }
    }
  };
  forEachPeer([&](int peer, const Transfer &transfer, Buffers &pending) {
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

} // namespace acc::runtime::cpu
