#include "SaveModel.h"

#include "Shard.h"
#include "Weights.h"
#include "acc/Support/Descriptor.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"
#include "data/Safetensors.h"

#include <atomic>
#include <csignal>
#include <fcntl.h>

namespace fs = std::filesystem;

namespace acc::runtime {

using program::State;

namespace {

/// Removes a file at the end of the scope, or before if the process is told to end, as the
/// launcher tells it when another rank fails.
class Remover {
public:
  explicit Remover(const fs::path &path) {
    doomed = path.c_str();
    for (auto &[number, previous] : handlers)
      previous = std::signal(number, removeAndDie);
  }
  Remover(const Remover &) = delete;
  Remover &operator=(const Remover &) = delete;
  ~Remover() {
    ::unlink(doomed);
    for (auto [number, previous] : handlers)
      std::signal(number, previous);
  }

private:
  static void removeAndDie(int number) {
    ::unlink(doomed);
    std::signal(number, SIG_DFL);
    std::raise(number);
  }

  static inline std::atomic<const char *> doomed;
  std::map<int, void (*)(int)> handlers{{SIGINT, SIG_DFL}, {SIGTERM, SIG_DFL}};
};

/// One rank's handle on a file that all ranks write.
class SharedFile {
public:
  SharedFile(const fs::path &path, int flags)
      : path(path), file(::open(path.c_str(), O_WRONLY | O_CLOEXEC | flags, 0666)) {
    require(static_cast<bool>(file));
  }

  void write(int64_t position, std::span<const std::byte> bytes) const {
    while (!bytes.empty()) {
      ssize_t count = ::pwrite(file.get(), bytes.data(), bytes.size(), position);
      require(count > 0);
      bytes = bytes.subspan(count);
      position += count;
    }
  }

  void sync() const { require(::fdatasync(file.get()) == 0); }

private:
  void require(bool done) const {
    if (!done)
      throw RunError(text("cannot write ", path.string(), ": ", systemError()));
  }

  fs::path path;
  Descriptor file;
};

void writeShard(const State &state, const Shard &shard, Device &device, const SharedFile &file,
                int64_t position) {
  int64_t size = program::byteSize(state.type);
  int64_t count = program::elementCount(shard.local);
  std::vector<std::byte> piece;
  for (int64_t begin = 0; begin < count; begin += weightPieceBytes / size) {
    int64_t end = std::min(count, begin + weightPieceBytes / size);
    piece.resize((end - begin) * size);
    device.read(state.offset + begin * size, piece);
    shard.forEachRun(begin, end, [&](const Shard::Run &run) {
      file.write(position + run.whole * size,
                 std::span(piece).subspan((run.local - begin) * size, run.count * size));
    });
  }
}

/// The widest types go first, which leaves every tensor aligned.
std::vector<const State *> savedTensors(const program::Program &program) {
  std::vector<const State *> tensors;
  for (int64_t size : {8, 4, 2, 1})
    for (const State &state : program.state)
      if (state.saved && program::byteSize(state.type) == size)
        tensors.push_back(&state);
  return tensors;
}

} // namespace

void saveModel(const program::Program &program, Device &device, Job &job, const fs::path &path) {
  std::vector<const State *> tensors = savedTensors(program);
  std::string header = safetensorsHeader(tensors);
  fs::path partial = path.string() + ".partial";
  Remover remover(partial);
  // All open it before any writes: a rank that fails removes it, and must not fail the others.
  SharedFile file(partial, job.leads() ? O_CREAT | O_TRUNC : O_CREAT);
  job.barrier();

  if (job.leads())
    file.write(0, std::as_bytes(std::span(header)));
  int64_t position = std::ssize(header);
  for (const State *state : tensors) {
    Shard shard(state->shape, state->splits, program.mesh, job.placement().rank);
    if (shard.owner)
      writeShard(*state, shard, device, file, position);
    position += program::elementCount(state->shape) * program::byteSize(state->type);
  }
  file.sync();
  job.barrier();

  if (job.leads() && ::rename(partial.c_str(), path.c_str()) != 0)
    throw RunError(text("cannot write ", path.string(), ": ", systemError()));
  job.barrier(); // No rank may clean up before the file has its name.
}

} // namespace acc::runtime
