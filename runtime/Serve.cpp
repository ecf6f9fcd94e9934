#include "Serve.h"

#include "Calls.h"
#include "acc/Program/Relocation.h"
#include "acc/Support/Descriptor.h"
#include "acc/Support/Error.h"
#include "acc/Support/Flags.h"
#include "acc/Support/Text.h"

#include <list>
#include <poll.h>
#include <sstream>
#include <sys/socket.h>
#include <thread>

namespace acc::runtime {
namespace {

using program::Offset;

/// Large tensors pass through a buffer of this size.
constexpr int64_t pieceBytes = 4 << 20;
/// A function stays ready for this many placements of its state.
constexpr size_t keptBindings = 6;

struct Command {
  enum Kind : int64_t { // NOLINT(performance-enum-size): as it is sent.
    /// `subject` is an offset, and `bytes` follow, or are zeroed, or are sent back.
    Write,
    Clear,
    Read,
    /// `subject` numbers the function, and a serialized program of `bytes` follows. The length of a
    /// text is sent back, and the text. It has a line for each refusal, and is empty if the
    /// function
    /// is loaded.
    Load,
    /// The offset of each state on each stage follows, and then the feed. `bytes` of the fetch are
    /// sent back.
    Call,
    /// A `Setup` of `bytes` follows. Only rank 0 gets it, before any other command.
    Begin,
  };
  Kind kind = Write;
  int64_t subject = 0;
  int64_t bytes = 0;
};

/// What all ranks need to know before they start. Rank 0 hands it on to the others.
struct Setup {
  /// The members in order, with spaces between.
  explicit Setup(const std::string &words) {
    std::istringstream stream(words);
    stream >> arch >> memoryLimit >> port >> secret;
    for (program::MeshAxis axis; stream >> axis.name >> axis.size;)
      mesh.push_back(axis);
  }

  std::string arch;
  int64_t memoryLimit = 0;
  /// Where the script awaits the ranks of other machines, and what admits them.
  uint16_t port = 0;
  std::string secret;
  std::vector<program::MeshAxis> mesh;
};

class Connection {
public:
  explicit Connection(Descriptor connected) : owned(std::move(connected)), socket(owned.get()) {
    // Also in the middle of a call, whose peers may be gone already.
    std::thread([socket = socket] {
      pollfd watched{.fd = socket, .events = POLLRDHUP};
      while (::poll(&watched, 1, -1) < 0) {
      }
      leave();
    }).detach();
  }

  void receive(std::span<std::byte> bytes) const {
    while (!bytes.empty())
      bytes = bytes.subspan(moved(::recv(socket, bytes.data(), bytes.size(), MSG_WAITALL)));
  }

  Command nextCommand() const {
    Command command;
    receive(std::as_writable_bytes(std::span(&command, 1)));
    return command;
  }

  std::string receiveText(int64_t size) const {
    std::string bytes(size, '\0');
    receive(std::as_writable_bytes(std::span(bytes)));
    return bytes;
  }

  void send(std::span<const std::byte> bytes) const {
    while (!bytes.empty())
      bytes = bytes.subspan(moved(::send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL)));
  }

private:
  [[noreturn]] static void leave() { ::_exit(0); }

  static size_t moved(ssize_t count) {
    if (count == 0 || (count < 0 && errno != EINTR))
      leave();
    return std::max<ssize_t>(count, 0);
  }

  Descriptor owned;
  int socket;
};

/// A compiled function, and copies of it that know where their state is.
struct Loaded {
  struct Binding {
    /// Of all stages, so that all ranks add and remove the same bindings.
    std::vector<Offset> offsets;
    program::Function function;
  };

  Loaded(const program::Program &compiled, int64_t rank)
      : states(compiled.state.size()), stages(1 + compiled.laterStages.size()),
        stage(compiled.stageOf(rank)), unbound(compiled.ofRank(rank).train.value()) {}

  size_t states, stages, stage;
  program::Function unbound;
  /// The latest first.
  std::list<Binding> bindings;
};

class Server {
public:
  Server(Device &device, const Connection &script, int64_t rank)
      : device(device), script(script), rank(rank) {}

  [[noreturn]] void run() {
    for (;;) {
      Command command = script.nextCommand();
      if (command.kind == Command::Load)
        load(command);
      else if (command.kind == Command::Call)
        call(functions.at(command.subject), command.bytes);
      else
        transfer(command);
    }
  }

private:
  void transfer(const Command &command) {
    for (int64_t done = 0; done < command.bytes; done += pieceBytes) {
      std::span part = std::span(piece).first(std::min(pieceBytes, command.bytes - done));
      if (command.kind == Command::Read) {
        device.read(command.subject + done, part);
        script.send(part);
        continue;
      }
      if (command.kind == Command::Clear)
        std::ranges::fill(part, std::byte{});
      else
        script.receive(part);
      device.write(command.subject + done, part);
    }
  }

  void load(const Command &command) {
    program::Program compiled = program::deserialize(script.receiveText(command.bytes));
    Loaded loaded(compiled, rank);
    selected = nullptr;
    std::string lines;
    for (const Refusal &refusal : device.examine({&loaded.unbound}, compiled.samples))
      lines += text(refusal.kind, refusal.isFault ? " warning " : " note ", refusal.notice(), '\n');
    if (lines.empty())
      functions.try_emplace(command.subject, std::move(loaded));
    auto length = std::ssize(lines);
    script.send(std::as_bytes(std::span(&length, 1)));
    script.send(std::as_bytes(std::span(lines)));
  }

  const program::Function &bind(Loaded &loaded, std::vector<Offset> offsets) {
    std::list<Loaded::Binding> &bindings = loaded.bindings;
    auto found = std::ranges::find(bindings, offsets, &Loaded::Binding::offsets);
    if (found != bindings.end()) {
      bindings.splice(bindings.begin(), bindings, found);
      return found->function;
    }
    program::Function function = program::relocate(
        loaded.unbound, std::span(offsets).subspan(loaded.stage * loaded.states, loaded.states));
    bindings.push_front({std::move(offsets), std::move(function)});
    device.add(bindings.front().function, loaded.unbound);
    selected = nullptr;
    if (bindings.size() > keptBindings) {
      device.remove(bindings.back().function);
      bindings.pop_back();
    }
    return bindings.front().function;
  }

  void call(Loaded &loaded, int64_t wanted) {
    std::vector<Offset> offsets(loaded.stages * loaded.states);
    script.receive(std::as_writable_bytes(std::span(offsets)));
    // Read before binding, which may wait for a peer whose command comes after ours.
    feed.resize(loaded.unbound.feed.bytes);
    script.receive(feed);
    const program::Function &function = bind(loaded, std::move(offsets));
    if (std::exchange(selected, &function) != &function)
      handOver(device, function);
    std::ranges::copy(feed, device.feed(0).begin());
    device.start(0);
    script.send(device.finish(0).first(wanted));
  }

  Device &device;
  const Connection &script;
  int64_t rank;
  std::map<int64_t, Loaded> functions;
  const program::Function *selected = nullptr;
  std::vector<std::byte> piece = std::vector<std::byte>(pieceBytes);
  std::vector<std::byte> feed;
};

} // namespace

void serve(Job &job, std::span<const std::string> words) {
  const Placement &placement = job.placement();
  // The ranks of the script's machine come first, and each inherits a socket.
  bool isBesideScript = placement.rank == placement.localRank;
  if (!job.launched() || std::ssize(words) != (isBesideScript ? placement.localRanks : 0))
    throw InputError("--serve is for acc's Python package, which acc-launch SCRIPT starts");
  std::optional<Connection> script;
  if (isBesideScript)
    script.emplace(Descriptor(static_cast<int>(parseInteger(words[placement.rank], 0, INT32_MAX))));
  const std::string key = "script/setup";
  std::string described =
      job.leads() ? script->receiveText(script->nextCommand().bytes) : job.store()->get(key);
  if (job.leads() && job.store())
    job.store()->set(key, described);
  Setup setup(described);
  if (!script) {
    script.emplace(connectTo({job.mainHost(), setup.port}, placement.timeout));
    script->send(std::as_bytes(std::span(setup.secret)));
    script->send(std::as_bytes(std::span(&placement.rank, 1)));
  }
  program::Program program{.arch = setup.arch, .mesh = setup.mesh};
  if (placement.checksMachine())
    checkMachine(program, {}, placement);
  job.assemble(program.arch);

  int64_t sharers = claimDevice(placement, job.store());
  program::Function room{.arenaBytes = roomForArena(program, sharers, setup.memoryLimit)};
  std::unique_ptr<Device> device = openDevice(program, {&room}, placement, job.store());
  job.reportingFailure([&] {
    script->send(std::as_bytes(std::span(&room.arenaBytes, 1)));
    Server(*device, *script, placement.rank).run();
  });
}

} // namespace acc::runtime
