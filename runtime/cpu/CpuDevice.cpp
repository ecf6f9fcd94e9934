// The CPU back end. A step runs on the caller's thread, when the caller asks for its result.
#include "cpu/Executor.h"
#include "cpu/Machine.h"
#include "cpu/Threads.h"
#include "device/Device.h"

#include <array>

namespace acc::runtime {
namespace {

class CpuDevice final : public Device {
public:
  CpuDevice(const program::Program &program, const Functions &functions, const Placement &placement,
            Store *store)
      : arena(arenaBytes(functions)),
        executor(program.mesh, arena.data(), placement, store, program.offloadFolder) {
    arena.preferHugePages();
    cpu::useThreads(cpu::threadsPerRank(placement.localRanks));
  }

  void write(program::Address address, std::span<const std::byte> bytes) override {
    executor.memory().write(address, bytes);
  }

  void read(program::Address address, std::span<std::byte> bytes) override {
    executor.memory().read(address, bytes);
  }

  void remove(const program::Function &function) override { executor.forget(function); }

  void select(const program::Function &function) override {
    selected = &function;
    executor.select(function);
    feeds.fill(std::vector<std::byte>(function.feed.bytes));
  }

  std::span<std::byte> feed(int slot) override { return feeds.at(slot); }

  void start(int slot) override {}

  std::span<const std::byte> finish(int slot, const EarlyReceiver &onEarly) override {
    write(selected->feed.offset, feeds.at(slot));
    std::span fetch(arena.data() + selected->fetch.offset, selected->fetch.bytes);
    auto deliver = [&] { onEarly(fetch.first(selected->early->bytes)); };
    if (profile && profile->admit(*selected))
      profile->add(executor.callTimed(deliver));
    else
      executor.call(deliver);
    return fetch;
  }

private:
  Pages arena;
  const program::Function *selected = nullptr;
  std::array<std::vector<std::byte>, slots> feeds;
  cpu::Executor executor;
};

} // namespace

std::unique_ptr<Device> openDevice(const program::Program &program, const Functions &functions,
                                   const Placement &placement, Store *store,
                                   const LibraryChoices &) {
  return std::make_unique<CpuDevice>(program, functions, placement, store);
}

} // namespace acc::runtime
