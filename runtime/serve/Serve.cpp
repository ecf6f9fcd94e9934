#include "serve/Serve.h"

#include "acc/Support/Flags.h"
#include "acc/Target/Mesh.h"
#include "job/Link.h"
#include "serve/Controller.h"
#include "serve/RankServer.h"

#include <fcntl.h>
#include <future>
#include <sched.h>
#include <sys/socket.h>
#include <thread>

namespace acc::runtime {
namespace {

/// Rank 0 sets it to the script's first request, and to where the controller awaits the others.
constexpr const char *setupKey = "script/setup";

/// The first is `own`. Whoever lacks the token is turned away.
std::vector<Connection> admitRanks(Descriptor own, Listener *listener, const std::string &token,
                                   int64_t ranks) {
  std::map<int64_t, Descriptor> sockets;
  sockets[0] = std::move(own);
  while (std::ssize(sockets) < ranks) {
    Watchlist watched;
    listener->addTo(watched);
    waitForAny(watched, std::chrono::seconds(1));
    for (const auto &[link, hello] : listener->callers())
      if (isSameToken(hello.key, token))
        sockets.try_emplace(parseInteger(hello.value, 1, ranks - 1),
                            ::fcntl(link.socket().get(), F_DUPFD_CLOEXEC, 0));
  }
  std::vector<Connection> connections;
  connections.reserve(sockets.size());
  for (auto &[rank, socket] : sockets)
    connections.emplace_back(std::move(socket), text("rank ", rank));
  return connections;
}

/// The controller's thread, which lives as long as the process.
[[noreturn]] void control(Job &job, Descriptor toScript, Descriptor toOwnRank,
                          std::promise<Json> setup) {
  Connection script(std::move(toScript), "the script");
  script.endWithPeer();
  const Placement &placement = job.placement();
  std::optional<Controller> controller;
  request::Server server(script);
  server.on<request::Start>([&](const request::Start &start, auto &) {
    std::optional<Listener> listener;
    std::string token = newToken();
    if (placement.ranks > 1)
      listener.emplace(Endpoint{placement.address});
    setup.set_value(
        {{"start", start}, {"port", listener ? listener->endpoint().port : 0}, {"token", token}});
    controller.emplace(
        admitRanks(std::move(toOwnRank), listener ? &*listener : nullptr, token, placement.ranks),
        Mesh::parse(start.mesh).layout(), start.profiles);
    return request::Reply();
  });
  job.reportingFailure([&] {
    server.answerNext();
    controller.value().serve(script);
  });
  std::_Exit(exitRunError);
}

} // namespace

void serve(Job &job, std::span<const std::string> words) {
  const Placement &placement = job.placement();
  bool isBesideScript = placement.rank == placement.localRank;
  if (!job.launched() || words.size() != (isBesideScript ? 1 : 0))
    throw InputError("--serve is for acc's Python package, which acc-launch SCRIPT starts");
  // The other ranks close their copies, so that the script notices the end of rank 0.
  Descriptor toScript(isBesideScript ? static_cast<int>(parseInteger(words[0], 0, INT32_MAX)) : -1);
  Descriptor toController;
  Json setup;
  if (job.leads()) {
    std::array<int, 2> ends{};
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
      throw RunError(text("cannot make a socket: ", systemError()));
    toController = Descriptor(ends[0]);
    std::promise<Json> promised;
    std::future<Json> arrived = promised.get_future();
    std::thread(control, std::ref(job), std::move(toScript), Descriptor(ends[1]),
                std::move(promised))
        .detach();
    setup = arrived.get();
    if (job.store())
      job.store()->set(setupKey, setup.dump());
  } else {
    toScript = {};
    setup = Json::parse(job.store()->get(setupKey));
    toController = connectTo({job.mainHost(), setup["port"]}, placement.timeout);
  }
  Connection controller(std::move(toController), "rank 0");
  controller.endWithPeer();
  if (!job.leads()) {
    std::string hello = encode({MessageKind::Hello, setup["token"], text(placement.rank)});
    controller.send(std::as_bytes(std::span(hello)));
  }

  // Where cores are short, a rank that wakes is not to push the script's thread off its own.
  if (sched_param none{}; ::sched_getscheduler(0) == SCHED_OTHER)
    ::sched_setscheduler(0, SCHED_BATCH, &none);

  auto start = setup["start"].get<request::Start>();
  program::Program program{.arch = start.arch, .mesh = Mesh::parse(start.mesh).layout()};
  if (placement.checksMachine())
    checkMachine(program, {}, placement);
  job.assemble(program.arch);
  int64_t sharers = claimDevice(placement, job.store());
  program::Function room{.arenaBytes = roomForArena(program, sharers, start.memory_limit)};
  std::unique_ptr<Device> device = openDevice(program, {&room}, placement, job.store());
  serveCommands(controller, job, *device, room.arenaBytes, start.profiles);
}

} // namespace acc::runtime
