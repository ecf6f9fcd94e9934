#include "cpu/Machine.h"

#include "acc/Support/Environment.h"
#include "acc/Support/Error.h"
#include "acc/Support/Flags.h"
#include "acc/Support/Text.h"
#include "device/Device.h"

#include <oneapi/dnnl/dnnl.h>

#include <algorithm>
#include <fstream>
#include <sched.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <unistd.h>

namespace acc::runtime {

static int64_t availableCores() {
  cpu_set_t allowed;
  int64_t cores =
      ::sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : ::get_nprocs();
  // A container often sees every core, and may use only a few cores' worth of time.
  int64_t quota = 0;
  int64_t period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0)
    cores = std::min(cores, (quota + period - 1) / period);
  return cores;
}

int cpu::threadsPerRank(int64_t localRanks) {
  constexpr int64_t mostThreads = 4096;
  std::optional<std::string> chosen = environment("OMP_NUM_THREADS");
  if (!chosen)
    return static_cast<int>(std::max<int64_t>(1, availableCores() / localRanks));
  try {
    // What follows a comma is for nested teams.
    return static_cast<int>(parseInteger(chosen->substr(0, chosen->find(',')), 1, mostThreads));
  } catch (const InputError &error) {
    throw InputError(text("OMP_NUM_THREADS: ", error.what()));
  }
}

/// The x86-64 levels that this processor runs, from the lowest.
static std::vector<std::string> supportedLevels() {
  std::vector<std::string> levels{"x86-64"};
  if (__builtin_cpu_supports("x86-64-v2"))
    levels.emplace_back("x86-64-v2");
  if (__builtin_cpu_supports("x86-64-v3"))
    levels.emplace_back("x86-64-v3");
  if (__builtin_cpu_supports("x86-64-v4"))
    levels.emplace_back("x86-64-v4");
  return levels;
}

static int64_t machineMemory() {
  struct sysinfo system{};
  ::sysinfo(&system);
  return static_cast<int64_t>((system.totalram + system.totalswap) * system.mem_unit);
}

void loadLibraries() {}

std::string describeLibraries() {
  const dnnl_version_t &version = *dnnl_version();
  return text("oneDNN ", version.major, '.', version.minor, '.', version.patch);
}

std::vector<std::string> flagsForMachine(const program::Program &, const Placement &) { return {}; }

int64_t claimDevice(const Placement &placement, Store *) { return placement.localRanks; }

/// What `ulimit -v` and `ulimit -d` leave for the arena. Threads and libraries need some too.
static int64_t roomInAddressSpace() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  int64_t room = INT64_MAX;
  for (auto resource : {RLIMIT_AS, RLIMIT_DATA})
    if (rlimit limit{}; ::getrlimit(resource, &limit) == 0 && limit.rlim_cur < INT64_MAX)
      room = std::min(room, static_cast<int64_t>(limit.rlim_cur) - pages * ::getpagesize());
  return room == INT64_MAX ? room : std::max<int64_t>(room / 4 * 3, 0) >> 21 << 21;
}

// Only the pages that are touched become resident.
int64_t roomForArena(const program::Program &, int64_t sharers, int64_t limit) {
  return std::min({machineMemory() / sharers, limit, roomInAddressSpace()});
}

void checkMachine(const program::Program &program, const Functions &functions,
                  const Placement &placement) {
  std::vector<std::string> levels = supportedLevels();
  if (std::ranges::find(levels, program.arch) == levels.end())
    throw InputError(text("the program was compiled for ", program.arch, ", but this processor is ",
                          levels.back(), "; compile it again on this machine, or with --arch"));

  int64_t memory = machineMemory();
  int64_t needed =
      arenaBytes(functions) + (program.offloadFolder.empty() ? hostBytes(functions) : 0);
  if (needed > memory / placement.localRanks)
    throw InputError(text("the program needs ", formatBytes(needed), " on each of ",
                          placement.localRanks, " ranks, but this machine has ",
                          formatBytes(memory),
                          "; compile it with --strategy fsdp, --recompute blocks, a larger "
                          "--grad-accum or a smaller --batch-size"));
  cpu::threadsPerRank(placement.localRanks);
}

} // namespace acc::runtime
