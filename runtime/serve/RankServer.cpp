#include "serve/RankServer.h"

#include "acc/Program/Binding.h"
#include "acc/Support/Json.h"
#include "device/Calls.h"
#include "observe/Trace.h"
#include "state/Shard.h"

namespace acc::runtime {
namespace {

using program::Function;

class RankServer {
public:
  RankServer(const Connection &controller, Job &job, Device &device, int64_t arenaBytes,
             bool profiles)
      : controller(controller), job(job), device(device), calls(device), arenaBytes(arenaBytes) {
    if (profiles)
      device.reportTo(&profile.emplace(/*timesEveryCall=*/false));
  }

  void obeyNext() {
    // A call that is here already starts before the last one ends.
    while (!calls.isEmpty() && !controller.hasInput())
      calls.finishOldest();
    auto command = controller.receiveValue<Command>();
    payload.resize(command.bytes);
    controller.receive(std::as_writable_bytes(std::span(payload)));
    if (command.kind == Command::Call || command.kind == Command::PrepareAndCall)
      return call(bindings.at(command.binding), command.kind == Command::PrepareAndCall);
    calls.release();
    switch (command.kind) {
    case Command::Measure:
      return answer(text(arenaBytes));
    case Command::Write:
      return device.write(command.address, std::as_bytes(std::span(payload)));
    case Command::Clear:
      return clear(command.address, command.count);
    case Command::Read:
      payload.resize(command.count);
      device.read(command.address, std::as_writable_bytes(std::span(payload)));
      return answer(payload);
    case Command::Load:
      return load(command.function);
    case Command::Unload:
      for (auto loaded = programs.extract(command.function);
           const Function *function : functionsOf(loaded.mapped()))
        device.unload(*function);
      return;
    case Command::Bind:
      return bind(command.function, bindings[command.binding]);
    case Command::Unbind:
      keepObserved();
      for (auto binding = bindings.extract(command.binding);
           const Function &function : binding.mapped()) {
        device.remove(function);
        names.erase(&function);
      }
      return;
    case Command::StartObserving:
      return device.reportTo(&observed.emplace(/*timesEveryCall=*/false));
    case Command::StopObserving:
      return stopObserving();
    default:
      writeTrace(profile.value(), names, job, payload);
      return answer(profile->busiest() ? profile->report(*profile->busiest()) : "");
    }
  }

private:
  /// The function, and then any preparation.
  using Binding = std::deque<Function>;

  static Functions functionsOf(const program::Program &program) {
    return program.prepare ? Functions{&*program.train, &*program.prepare}
                           : Functions{&*program.train};
  }

  void answer(std::span<const std::byte> bytes) const {
    controller.sendValue(uint64_t{bytes.size()}, bytes);
  }
  void answer(std::string_view bytes) const { answer(std::as_bytes(std::span(bytes))); }

  void clear(program::Address address, int64_t bytes) {
    std::vector<std::byte> zeros(std::min(bytes, weightPieceBytes));
    for (int64_t done = 0; done < bytes; done += weightPieceBytes)
      device.write(address + done,
                   std::span(zeros).first(std::min(weightPieceBytes, bytes - done)));
  }

  void load(int64_t number) {
    program::Program all = program::deserialize(payload);
    const program::Program &own = programs[number] = all.ofRank(job.placement().rank);
    Json refusals = Json::object();
    for (const Refusal &refusal : device.examine({&*own.train}, all.samples))
      refusals[refusal.kind] = {refusal.isFault ? "warning" : "note", refusal.notice()};
    answer(printJson(refusals));
  }

  void bind(int64_t number, Binding &binding) {
    std::vector<program::Address> addresses(payload.size() / sizeof(program::Address));
    payload.copy(reinterpret_cast<char *>(addresses.data()), payload.size());
    for (const Function *unbound : functionsOf(programs.at(number))) {
      device.add(binding.emplace_back(program::bindState(*unbound, addresses)), *unbound);
      names[&binding.back()] = binding.size() > 1 ? "prepare" : text("function ", number, ", call");
    }
  }

  void call(const Binding &binding, bool prepares) {
    const Function &function = binding.front();
    calls.select(function, prepares && binding.size() > 1 ? &binding.back() : nullptr);
    std::ranges::copy(std::as_bytes(std::span(payload)), calls.nextFeed().begin());
    auto report = [this](std::span<const std::byte> results) {
      if (job.leads())
        answer(results);
    };
    calls.start(
        [report, &function](const Fetched &fetched) {
          report(fetched.bytes(function.fetch.offset, function.fetch.bytes));
        },
        report);
  }

  /// While the functions that it refers to are still there.
  void keepObserved() {
    if (!observed)
      return;
    observedEvents += traceEvents(*observed, names, job.placement().rank);
    observed.emplace(/*timesEveryCall=*/false);
  }

  void stopObserving() {
    keepObserved();
    observed.reset();
    device.reportTo(profile ? &*profile : nullptr);
    std::chrono::nanoseconds epoch = std::chrono::system_clock::now().time_since_epoch() -
                                     Moment::clock::now().time_since_epoch();
    answer(text(R"({"epoch": )", epoch.count(), R"(, "events": [)",
                std::exchange(observedEvents, {}).erase(0, 1), "]}"));
  }

  const Connection &controller;
  Job &job;
  Device &device;
  CallQueue calls;
  int64_t arenaBytes;
  std::string payload;
  std::map<int64_t, program::Program> programs;
  std::map<int64_t, Binding> bindings;
  /// For --profile, and for a script's own profiler.
  std::optional<Profile> profile, observed;
  std::string observedEvents;
  FunctionNames names;
};

} // namespace

void RemoteRank::send(Command command, std::span<const std::byte> payload) const {
  command.bytes = std::ssize(payload);
  connection.sendValue(command, payload);
}

void RemoteRank::write(program::Address address, std::span<const std::byte> bytes) {
  send({.kind = Command::Write, .address = address}, bytes);
}

void RemoteRank::read(program::Address address, std::span<std::byte> bytes) {
  send({.kind = Command::Read, .address = address, .count = std::ssize(bytes)});
  connection.receive(bytes.first(connection.receiveValue<uint64_t>()));
}

void serveCommands(const Connection &controller, Job &job, Device &device, int64_t arenaBytes,
                   bool profiles) {
  RankServer server(controller, job, device, arenaBytes, profiles);
  job.reportingFailure([&] {
    for (;;)
      server.obeyNext();
  });
}

} // namespace acc::runtime
