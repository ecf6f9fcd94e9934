#include "serve/RankServer.h"

#include "acc/Program/Binding.h"
#include "acc/Program/Requests.h"
#include "data/Element.h"
#include "device/Calls.h"
#include "observe/Trace.h"
#include "serve/Snapshots.h"
#include "state/Shard.h"

#include <fcntl.h>
#include <sys/stat.h>

namespace acc::runtime {
namespace {

using program::Function;

class RankServer {
public:
  RankServer(const Connection &controller, Job &job, Device &device,
             std::vector<program::MeshAxis> mesh, int64_t arenaBytes, bool profiles)
      : controller(controller), job(job), device(device), calls(device), mesh(std::move(mesh)),
        arenaBytes(arenaBytes) {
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
    case Command::Fill:
      return attempt([&] { fill(command); });
    case Command::Save:
    case Command::Restore:
      return attempt([&] {
        (command.kind == Command::Save ? saveSnapshot : restoreSnapshot)(
            device, job.placement().localRank, command.count, payloadAs<Extent>());
      });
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

  void attempt(const std::function<void()> &work) const {
    try {
      work();
    } catch (const std::runtime_error &error) {
      return answer(error.what());
    }
    answer("");
  }

  template <typename T>
  std::vector<T> payloadAs() const {
    std::vector<T> items(payload.size() / sizeof(T));
    payload.copy(reinterpret_cast<char *>(items.data()), payload.size());
    return items;
  }

  void fill(const Command &command) {
    auto slice = Json::parse(payload).get<request::FileSlice>();
    Descriptor file(::open(slice.path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    if (struct stat about{};
        ::fstat(file.get(), &about) != 0 ||
        text(about.st_ino, ' ', about.st_size, ' ',
             about.st_mtim.tv_sec * 1'000'000'000 + about.st_mtim.tv_nsec) != slice.signature)
      throw RunError("this machine does not have that file");
    auto stored = std::ranges::find(allElements(), slice.type, &ElementTraits::name);
    if (stored == allElements().end())
      throw RunError("its type is unknown");

    program::State state = programs.at(command.function).state.at(command.count);
    state.address = command.address;
    std::string bytes;
    fillShard(state, Shard(state, mesh, job.placement().rank), device,
              [&](const Shard::Run &run, std::byte *to) {
                bytes.resize(run.count * stored->bytes);
                if (::pread(file.get(), bytes.data(), bytes.size(),
                            slice.offset + run.whole * stored->bytes) != std::ssize(bytes) ||
                    convert(stored->element, bytes, elementOf(state.type), to))
                  throw RunError("it cannot be read");
              });
  }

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
    auto addresses = payloadAs<program::Address>();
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
  std::vector<program::MeshAxis> mesh;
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

void serveCommands(const Connection &controller, Job &job, Device &device,
                   std::vector<program::MeshAxis> mesh, int64_t arenaBytes, bool profiles) {
  RankServer server(controller, job, device, std::move(mesh), arenaBytes, profiles);
  job.reportingFailure([&] {
    for (;;)
      server.obeyNext();
  });
}

} // namespace acc::runtime
