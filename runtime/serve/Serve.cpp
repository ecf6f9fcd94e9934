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

int64_t machineOf(const Placement &placement, int64_t rank) {
  return placement.machineOf.empty() ? 0 : placement.machineOf[rank];
}

int64_t firstOfMachine(const Placement &placement, int64_t rank) {
  const std::vector<int64_t> &machines = placement.machineOf;
  return machines.empty() ? 0 : std::ranges::find(machines, machines[rank]) - machines.begin();
}

std::string relayKey(int64_t rank) { return text("script/relay/", rank); }

std::pair<Descriptor, Descriptor> makeSocketPair() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw RunError(text("cannot make a socket: ", systemError()));
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

/// The ranks that call this one, and itself by `own`. Whoever lacks the token is turned away.
std::map<int64_t, Connection> admitRanks(const Placement &placement, Descriptor own,
                                         Listener &listener, const std::string &token) {
  int64_t relays = placement.rank == 0 && !placement.machineOf.empty()
                       ? std::ranges::max(placement.machineOf)
                       : 0;
  std::map<int64_t, Connection> ranks;
  ranks.try_emplace(placement.rank, std::move(own), text("rank ", placement.rank));
  while (std::ssize(ranks) < placement.localRanks + relays) {
    Watchlist watched;
    listener.addTo(watched);
    waitForAny(watched, std::chrono::seconds(1));
    for (const auto &[link, hello] : listener.callers())
      if (isSameToken(hello.key, token))
        ranks.try_emplace(parseInteger(hello.value, 1, placement.ranks - 1),
                          Descriptor(::fcntl(link.socket().get(), F_DUPFD_CLOEXEC, 0)),
                          "rank " + hello.value);
  }
  return ranks;
}

std::vector<RemoteRank> routesTo(const Placement &placement,
                                 std::map<int64_t, Connection> callers) {
  std::map<int64_t, std::shared_ptr<Route>> routes;
  for (auto &[rank, connection] : callers)
    routes[rank] = std::make_shared<Route>(std::move(connection), machineOf(placement, rank) != 0);
  std::vector<RemoteRank> ranks;
  ranks.reserve(placement.ranks);
  for (int64_t rank = 0; rank < placement.ranks; ++rank)
    ranks.emplace_back(rank,
                       routes.at(routes.contains(rank) ? rank : firstOfMachine(placement, rank)));
  return ranks;
}

/// To the controller, or to a relay. This process then ends with it.
std::unique_ptr<Connection> call(const Endpoint &endpoint, const Placement &placement,
                                 const std::string &token) {
  auto connection = std::make_unique<Connection>(connectTo(endpoint, placement.timeout), "rank 0");
  connection->endWithPeer();
  std::string hello = encode({MessageKind::Hello, token, text(placement.rank)});
  connection->send(std::as_bytes(std::span(hello)));
  return connection;
}

/// For the first rank of any other machine. Returns its own connection to the relay.
Descriptor startRelay(Job &job, const Endpoint &controller, const std::string &token) {
  auto [toRelay, toOwnRank] = makeSocketPair();
  Listener listener(Endpoint{});
  job.store()->set(relayKey(job.placement().rank), text(listener.endpoint().port));
  std::thread([&job, token, listener = std::move(listener), own = std::move(toOwnRank),
               upwards = call(controller, job.placement(), token)]() mutable {
    job.reportingFailure([&] {
      relay(job, *upwards, admitRanks(job.placement(), std::move(own), listener, token));
    });
  }).detach();
  return std::move(toRelay);
}

/// The controller's thread, which lives as long as the process.
[[noreturn]] void control(Job &job, Descriptor toScript, Descriptor toOwnRank,
                          std::promise<Json> setup) {
  Connection script(std::move(toScript), "the script");
  script.endWithPeer();
  ::pthread_setname_np(::pthread_self(), "acc-controller");
  const Placement &placement = job.placement();
  std::optional<Controller> controller;
  request::Server server(script);
  server.on<request::Start>([&](const request::Start &start, auto &) {
    Listener listener(Endpoint{placement.address});
    std::string token = newToken();
    setup.set_value({{"start", start}, {"port", listener.endpoint().port}, {"token", token}});
    controller.emplace(
        routesTo(placement, admitRanks(placement, std::move(toOwnRank), listener, token)),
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
  if (!job.launched() || words.size() > 1 || (job.leads() && words.empty()))
    throw InputError("--serve is for acc's Python package, which acc-launch SCRIPT starts");
  // The other ranks close their copies, so that the script notices the end of rank 0.
  Descriptor toScript(words.empty() ? -1 : static_cast<int>(parseInteger(words[0], 0, INT32_MAX)));
  std::unique_ptr<Connection> controller;
  Json setup;
  if (job.leads()) {
    auto [toController, toOwnRank] = makeSocketPair();
    controller = std::make_unique<Connection>(std::move(toController), "rank 0");
    controller->endWithPeer();
    std::promise<Json> promised;
    std::future<Json> arrived = promised.get_future();
    std::thread(control, std::ref(job), std::move(toScript), std::move(toOwnRank),
                std::move(promised))
        .detach();
    setup = arrived.get();
    if (job.store())
      job.store()->set(setupKey, setup.dump());
  } else {
    toScript = {};
    setup = Json::parse(job.store()->get(setupKey));
    Endpoint endpoint{job.mainHost(), setup["port"]};
    int64_t first = firstOfMachine(placement, placement.rank);
    if (first != 0 && first != placement.rank)
      endpoint = {.port = static_cast<uint16_t>(std::stoi(job.store()->get(relayKey(first))))};
    controller =
        first == placement.rank
            ? std::make_unique<Connection>(startRelay(job, endpoint, setup["token"]), "rank 0")
            : call(endpoint, placement, setup["token"]);
  }

  // Where cores are short, a rank that wakes is not to push the script's thread off its own.
  if (sched_param none{}; ::sched_getscheduler(0) == SCHED_OTHER)
    ::sched_setscheduler(0, SCHED_BATCH, &none);

  auto start = setup["start"].get<request::Start>();
  program::Program program{.target = start.target,
                           .arch = start.arch,
                           .plugin = start.plugin,
                           .mesh = Mesh::parse(start.mesh).layout(),
                           .offloadFolder = start.offload_dir};
  if (placement.checksMachine())
    checkMachine(program, {}, placement);
  job.assemble(program.arch);
  int64_t sharers = claimDevice(placement, job.store());
  program::Function room{.arenaBytes = roomForArena(program, sharers, start.memory_limit)};
  std::unique_ptr<Device> device = openDevice(program, {&room}, placement, job.store());
  serveCommands(*controller, job, *device, program.mesh, room.arenaBytes, start.profiles);
}

} // namespace acc::runtime
