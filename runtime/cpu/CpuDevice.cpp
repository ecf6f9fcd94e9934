// The CPU back end. A step runs on the caller's thread, when the caller asks for its result.
#include "Device.h"
#include "acc/Support/Environment.h"
#include "cpu/Executor.h"
#include "cpu/Machine.h"
#include "cpu/Threads.h"

#include <algorithm>
#include <array>
#include <iostream>

namespace acc::runtime {
namespace {

class CpuDevice final : public Device {
public:
  CpuDevice(const program::Program &program, const Placement &placement, Store *store)
      : program(program), arena(program.arenaBytes),
        profiling(placement.rank == 0 && environment("ACC_CPU_PROFILE") == "1"),
        executor(program, arena.data(), placement, store, profiling ? &profile : nullptr) {
    arena.preferHugePages();
    cpu::useThreads(cpu::threadsPerRank(placement.localRanks));
    feeds.fill(std::vector<std::byte>(program.feed.bytes));
  }

  ~CpuDevice() override {
    if (profiling)
      std::cerr << profile.report(program);
  }

  void write(program::Offset offset, std::span<const std::byte> bytes) override {
    std::ranges::copy(bytes, arena.data() + offset);
  }

  void read(program::Offset offset, std::span<std::byte> bytes) override {
    std::copy_n(arena.data() + offset, bytes.size(), bytes.begin());
  }

  std::span<std::byte> feed(int slot) override { return feeds.at(slot); }

  void start(int slot) override {}

  std::span<const std::byte> finish(int slot) override {
    write(program.feed.offset, feeds.at(slot));
    executor.run(program.train);
    profile.endStep();
    return {arena.data() + program.fetch.offset, static_cast<size_t>(program.fetch.bytes)};
  }

private:
  const program::Program &program;
  cpu::Pages arena;
  std::array<std::vector<std::byte>, slots> feeds;
  bool profiling;
  cpu::Profile profile;
  cpu::Executor executor;
};

} // namespace

std::unique_ptr<Device> openDevice(const program::Program &program, const Placement &placement,
                                   Store *store) {
  return std::make_unique<CpuDevice>(program, placement, store);
}

} // namespace acc::runtime
