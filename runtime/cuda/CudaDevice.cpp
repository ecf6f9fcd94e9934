// The Device contract on one GPU.

#include "Graphs.h"
#include "Machine.h"
#include "Range.h"
#include "Uploader.h"
#include "Watchdog.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"
#include "check/Examination.h"
#include "device/Device.h"
#include "device/Mesh.h"

#include <array>

namespace acc::runtime::cuda {
namespace {

/// Stages call the libraries on different shapes, so the first rank of each chooses for it.
Choices chooserFor(const program::Program &program, int64_t rank, Store *store,
                   const LibraryChoices &earlier) {
  if (program::countStages(program.mesh) == 1)
    return {describeGpu(), rank, store, earlier};
  int64_t each = axisStride(program.mesh, 0);
  return {describeGpu(), rank % each, store, earlier, text("stage ", rank / each, ": ")};
}

class CudaDevice final : public Device {
public:
  CudaDevice(const program::Program &program, const Functions &functions,
             const Placement &placement, Store *store, const LibraryChoices &earlier)
      : watchdog(placement, store), chooser(chooserFor(program, placement.rank, store, earlier)),
        arena(allocateOnDevice(arenaBytes(functions), "the arena")),
        examination(libraries, arena.get(), stream.get(), /*speaks=*/placement.localRank == 0),
        hostCopies(arena.get(), stream.get(), program.offloadFolder) {
    for (const program::Function *function : functions)
      growStaging(*function);
    Watchdog::Guard guard(watchdog, "connecting to the other ranks");
    // Locals, so that a failure unwinds them while the watchdog is still looking.
    auto joined = std::make_unique<Collectives>(program.mesh, placement, store, stream.get());
    examination.checkCollectives(*joined, placement.rank);
    auto captured = std::make_unique<Graphs>(arena.get(), libraries, *joined, hostCopies, chooser,
                                             stream.get());
    for (const program::Function *function : functions)
      captured->add(*function, *function);
    graphs = std::move(captured);
    collectives = std::move(joined);
  }

  ~CudaDevice() override {
    {
      Watchdog::Guard guard = watchPeers("finishing the steps under way");
      (void)cudaStreamSynchronize(stream.get());
    }
    // NCCL waits for every graph that holds its work, so the graphs go first.
    Watchdog::Guard guard(watchdog, "disconnecting from the other ranks");
    graphs.reset();
    collectives.reset();
  }

  void write(program::Address address, std::span<const std::byte> bytes) override {
    if (address.space == program::Space::Host)
      return hostCopies.memory().write(address, bytes);
    copyToDevice(arena.get() + address, bytes, stream.get());
  }

  void read(program::Address address, std::span<std::byte> bytes) override {
    if (address.space == program::Space::Host)
      return hostCopies.memory().read(address, bytes);
    copyToHost(bytes, arena.get() + address, stream.get());
  }

  std::vector<Refusal> examine(const Functions &functions,
                               std::span<const program::KernelSample> samples) override {
    return examination.run(functions, samples);
  }

  void add(const program::Function &function, const program::Function &unbound) override {
    Watchdog::Guard guard = watchPeers("preparing a function");
    growStaging(function);
    graphs->add(function, unbound);
  }

  void remove(const program::Function &function) override { graphs->remove(function); }

  void unload(const program::Function &unbound) override { graphs->unload(unbound); }

  void select(const program::Function &function) override { selected = &function; }

  std::span<std::byte> feed(int slot) override {
    return {staging[slot].feed.get(), static_cast<size_t>(selected->feed.bytes)};
  }

  void start(int slot) override {
    // Launching blocks when the driver's queue is full of a step that cannot end.
    Watchdog::Guard guard = watchPeers("starting a step");
    Range range("step");
    Staging &host = staging[slot];
    uploader.enqueue(arena.get() + selected->feed.offset, feed(slot));
    if (profile && profile->admit(*selected))
      graphs->enqueueTimed(*selected, host.timeline.emplace(*selected, stream.get()));
    else
      graphs->enqueue(*selected);
    int64_t earlyBytes = selected->early ? selected->early->bytes : 0;
    if (selected->early) {
      check(cudaStreamWaitEvent(earlyStream.get(), graphs->earlyEvent()), "starting a step");
      fetch(host, {0, earlyBytes}, earlyStream.get(), host.fetchedEarly.get());
      // The next call overwrites them.
      check(cudaStreamWaitEvent(stream.get(), host.fetchedEarly.get()), "starting a step");
    }
    fetch(host, {earlyBytes, selected->fetch.bytes - earlyBytes}, stream.get(), host.fetched.get());
  }

  std::span<const std::byte> finish(int slot, const EarlyReceiver &onEarly) override {
    if (selected->early) {
      await(staging[slot].fetchedEarly.get());
      onEarly({staging[slot].fetch.get(), static_cast<size_t>(selected->early->bytes)});
    }
    await(staging[slot].fetched.get());
    if (std::optional<Timeline> &timeline = staging[slot].timeline) {
      profile->add(timeline->result());
      timeline.reset();
    }
    return {staging[slot].fetch.get(), static_cast<size_t>(selected->fetch.bytes)};
  }

  LibraryChoices choices() const override { return chooser.made(); }

private:
  /// The host's side of one step. Pinned, so that its copies are asynchronous.
  struct Staging {
    PinnedMemory feed, fetch;
    Event fetchedEarly = createEvent(), fetched = createEvent();
    std::optional<Timeline> timeline;
  };

  /// Queues the copy of a part of the `fetch` region.
  void fetch(Staging &host, program::Region part, cudaStream_t lane, cudaEvent_t done) {
    check(cudaMemcpyAsync(host.fetch.get() + part.offset,
                          arena.get() + selected->fetch.offset + part.offset, part.bytes,
                          cudaMemcpyDeviceToHost, lane),
          "starting a step");
    check(cudaEventRecord(done, lane), "starting a step");
  }

  void await(cudaEvent_t fetched) {
    Watchdog::Guard guard = watchPeers("running a step");
    check(cudaEventSynchronize(fetched), "running a step");
    // NCCL's kernels may give up on a lost peer and end early, leaving partial sums.
    if (auto failure = collectives->failure())
      throw RunError(*failure);
    hostCopies.rethrowFailure();
  }

  void growStaging(const program::Function &function) {
    if (function.feed.bytes <= feedBytes && function.fetch.bytes <= fetchBytes)
      return;
    feedBytes = std::max(feedBytes, function.feed.bytes);
    fetchBytes = std::max(fetchBytes, function.fetch.bytes);
    uploader.reserve(feedBytes);
    for (Staging &slot : staging) {
      slot.feed = allocatePinned(feedBytes, "a batch");
      slot.fetch = allocatePinned(fetchBytes, "a step's results");
    }
  }

  Watchdog::Guard watchPeers(std::string_view activity) {
    return {watchdog, activity, [this] { return collectives->failure(); }};
  }

  const program::Function *selected = nullptr;
  Watchdog watchdog;
  Choices chooser;
  Stream stream = createStream(Priority::Normal);
  Stream earlyStream = createStream(Priority::Urgent);
  Uploader uploader{stream.get()};
  DeviceMemory arena;
  Libraries libraries{stream.get()};
  Examination examination;
  HostCopies hostCopies;
  std::array<Staging, slots> staging;
  int64_t feedBytes = -1, fetchBytes = -1;
  std::unique_ptr<Collectives> collectives;
  std::unique_ptr<Graphs> graphs;
};

} // namespace
} // namespace acc::runtime::cuda

std::unique_ptr<acc::runtime::Device>
acc::runtime::openDevice(const program::Program &program, const Functions &functions,
                         const Placement &placement, Store *store, const LibraryChoices &earlier) {
  cuda::selectGpu(placement);
  return std::make_unique<cuda::CudaDevice>(program, functions, placement, store, earlier);
}
