#include "checkpoint/Saver.h"

#include "data/Safetensors.h"
#include "device/Mesh.h"
#include "job/SharedFolder.h"
#include "state/Weights.h"

#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sys/resource.h>

namespace fs = std::filesystem;

namespace acc::runtime {

using nlohmann::json;
using program::State;

namespace {

/// Adds its lifetime to a total.
class Stopwatch {
public:
  explicit Stopwatch(Saver::Milliseconds &total) : total(total) {}
  Stopwatch(const Stopwatch &) = delete;
  Stopwatch &operator=(const Stopwatch &) = delete;
  ~Stopwatch() { total += std::chrono::steady_clock::now() - start; }

private:
  Saver::Milliseconds &total;
  std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
};

} // namespace

static int64_t bytesOf(const State &piece) {
  return program::elementCount(piece.shape) * program::byteSize(piece.type);
}

static int64_t freeHostMemory() {
  int64_t available = 0;
  std::ifstream figures("/proc/meminfo");
  for (std::string word; figures >> word;)
    if (word == "MemAvailable:" && figures >> available)
      available *= 1024;
  int64_t limit = 0, used = 0;
  if (!(std::ifstream("/sys/fs/cgroup/memory.max") >> limit))
    return available;
  // The rest of a container's usage is cache, which gives way.
  std::ifstream usage("/sys/fs/cgroup/memory.stat");
  for (std::string word; usage >> word;)
    if (int64_t part = 0; (word == "anon" || word == "shmem") && usage >> part)
      used += part;
  return std::min(available, limit - used);
}

/// Where the ranks use every core, the calling thread then gets a tenth of one, and their waits.
static void yieldToTraining() {
  constexpr int nicer = 10;
  ::setpriority(PRIO_PROCESS, 0, ::getpriority(PRIO_PROCESS, 0) + nicer); // Of this thread alone.
}

Saver::Saver(Job &job, const RunPlan &plan, const Options &options, Recipe recipe)
    : job(job), plan(plan), options(options), recipe(std::move(recipe)),
      checkpoints(CheckpointFolder::ofRun(options.out)),
      token(job.broadcast(newToken().substr(0, 8))), store(job.store() ? job.connect() : nullptr) {
  choosePieces();
  // On the CPU, most of the arena has yet to become resident.
  int64_t arena = plan.program().target == "cpu" ? arenaBytes(plan.functions()) : 0;
  copies = bytes <= options.checkpointMemory.value_or(
                        (freeHostMemory() / job.placement().localRanks - arena) / 2);
  if (!options.checkpointEvery)
    copies = false; // The one save is the last thing that the run does.
  else if (copies)
    pending = worker.submit([this] {
      copy.resize(bytes / sizeof(Block) + 1);
      yieldToTraining();
    });
  else if (!options.checkpointMemory)
    std::cerr << text("rank ", job.placement().rank, ": the host has no room for a copy of ",
                      formatBytes(bytes), ", so training will wait for each checkpoint\n");
}

/// The replicas of a shard take turns, by the bytes that each has had. All of them decide alike.
void Saver::choosePieces() {
  const program::Program &program = plan.program();
  int64_t rank = job.placement().rank;
  std::map<std::vector<int64_t>, std::vector<int64_t>> loads;
  for (const State &state : program.state) {
    Shard shard(state, program.mesh, rank);
    std::vector<int64_t> axes;
    int64_t replica = 0, replicas = 1;
    bool isCandidate = program::elementCount(shard.extent) > 0;
    for (int64_t axis = 0; axis < std::ssize(program.mesh); ++axis) {
      int64_t position = axisPosition(program.mesh, axis, rank);
      if (program.mesh[axis].name == "pp") {
        isCandidate = isCandidate && position == state.stage.value_or(0);
      } else if (std::ranges::count(state.splits, axis, &program::Split::axis) == 0) {
        axes.push_back(axis);
        replica = replica * program.mesh[axis].size + position;
        replicas *= program.mesh[axis].size;
      }
    }
    if (!isCandidate)
      continue;
    State piece{
        .name = state.name, .type = state.type, .shape = shard.local, .address = state.address};
    std::vector<int64_t> &load = loads.try_emplace(axes, replicas).first->second;
    auto lightest = std::ranges::min_element(load);
    *lightest += bytesOf(piece);
    if (lightest - load.begin() == replica) {
      bytes += bytesOf(piece);
      pieces.push_back(std::move(piece));
    }
  }
  // The widest types first, which leaves every tensor aligned.
  std::ranges::sort(pieces, {}, [](const State &piece) {
    return std::pair(-program::byteSize(piece.type), piece.address);
  });
}

void Saver::save(Device &device, int64_t step, Identities inputs) {
  Stopwatch stopwatch(stalled);
  wait();
  ++saves;
  auto [epochs, rows] = plan.train->batches.positionAfter(step);
  Manifest manifest{.step = step,
                    .epochs = epochs,
                    .rows = rows,
                    .inputs = std::move(inputs),
                    .choices = device.choices()};
  if (!copies) {
    write(std::move(manifest), [&](DurableFile &file) {
      std::string part;
      for (const State &piece : pieces)
        for (int64_t done = 0; done < bytesOf(piece); done += weightPieceBytes) {
          part.resize(std::min(weightPieceBytes, bytesOf(piece) - done));
          device.read(piece.address + done, std::as_writable_bytes(std::span(part)));
          file.append(part);
        }
    });
    return;
  }
  for (std::span rest = std::as_writable_bytes(std::span(copy)); const State &piece : pieces) {
    device.read(piece.address, rest.first(bytesOf(piece)));
    rest = rest.subspan(bytesOf(piece));
  }
  pending = worker.submit([this, manifest] {
    write(manifest, [&](DurableFile &file) {
      file.append({reinterpret_cast<const char *>(copy.data()), static_cast<size_t>(bytes)});
    });
  });
}

static std::string keyOf(int64_t step, int64_t rank) {
  return text("checkpoint ", step, ", rank ", rank);
}

static std::string publishedKeyOf(int64_t step, int64_t rank) {
  return keyOf(step, rank) + ", published";
}

void Saver::write(Manifest manifest, const Writer &writeTensors) {
  Stopwatch stopwatch(writing);
  int64_t step = manifest.step, rank = job.placement().rank;
  fs::path draft = checkpoints.draftOf(step, token);
  std::error_code reportedBelow;
  try {
    appears(draft);
    fs::create_directories(draft, reportedBelow);
    DurableFile file(draft / Manifest::fileOfRank(rank));
    file.append(safetensorsHeader(pieces, {}, DurableFile::blockBytes));
    writeTensors(file);
    Digest digest = manifest.files.emplace_back(file.finish());
    if (job.leads())
      return publish(std::move(manifest), draft);
    store->set(keyOf(step, rank), json::array({digest.bytes, digest.crc, manifest.choices}).dump());
  } catch (const TimedOut &) {
    throw;
  } catch (const RunError &error) {
    fs::remove(draft / Manifest::fileOfRank(rank), reportedBelow); // It may fill the disk.
    throw RunError(text("the checkpoint of step ", step, " could not be saved: ", error.what(),
                        "; those before it are whole, and the same command resumes from them"));
  }
  // A rank that went on to the next checkpoint could take the room that this one needs.
  store->take(publishedKeyOf(step, rank));
}

void Saver::publish(Manifest manifest, const fs::path &draft) {
  for (int64_t rank = 1; rank < job.placement().ranks; ++rank) {
    json word = json::parse(store->take(keyOf(manifest.step, rank)));
    manifest.files.push_back({word[0], word[1]});
    manifest.choices.merge(word[2].get<LibraryChoices>());
  }
  manifest.recipe = recipe;
  manifest.mesh = plan.program().mesh;
  manifest.tensors = plan.program().state;
  DurableFile file(draft / Manifest::fileName);
  file.append(manifest.serialize());
  file.finish();
  syncToDisk(options.out / "metrics.jsonl"); // A resumed run keeps the lines up to here.
  checkpoints.publish(draft, manifest.step, options.keepCheckpoints);
  for (int64_t rank = 1; rank < job.placement().ranks; ++rank)
    store->set(publishedKeyOf(manifest.step, rank), "");
}

void Saver::checkForFailure() {
  if (pending.valid() && pending.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
    pending.get();
}

void Saver::finish() {
  wait();
  if (saves > 0)
    job.say("A checkpoint held training up for ", std::llround((stalled / saves).count()),
            " ms, and took ", std::llround((writing / saves).count()), " ms to write");
}

void Saver::wait() {
  if (pending.valid())
    pending.get();
}

} // namespace acc::runtime
