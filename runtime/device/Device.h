// The whole contract between the shared runtime and a back end.
#pragma once

#include "acc/Program/Program.h"

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>

namespace acc::runtime {

/// The job's shared table, through which ranks exchange addresses.
class Store {
public:
  virtual ~Store() = default;
  virtual void set(const std::string &key, const std::string &value) = 0;
  /// Blocks until some rank has set the key.
  virtual std::string get(const std::string &key) = 0;
  /// Does not block.
  virtual std::optional<std::string> find(const std::string &key) = 0;
  /// The same table, for another thread.
  virtual std::unique_ptr<Store> forAnotherThread() const = 0;
  /// Says why this rank cannot go on, and waits to be ended. It returns only if nobody can be told.
  /// Any thread may call it at any time.
  virtual void abandon(const std::exception &cause) = 0;
};

/// Where this process stands in the job.
struct Placement {
  int64_t rank = 0;
  int64_t ranks = 1;
  int64_t localRank = 0;
  int64_t localRanks = 1;
  /// Ranks may outnumber GPUs.
  bool shareGpu = false;
  /// Another launcher has started each rank, and may have shown each its own GPUs.
  bool isLaunchedExternally = false;
  /// How long to wait for a peer.
  std::chrono::seconds timeout{1800};
  /// The machine of each rank. Empty if there is only one.
  std::vector<int64_t> machineOf;
  /// The numeric address at which the other ranks reach this one.
  std::string address = "127.0.0.1";

  /// One rank does it for its machine, if it can see all the devices.
  bool checksMachine() const { return localRank == 0 || isLaunchedExternally; }
};

/// The algorithm that a library runs for each problem, where timing has chosen it.
using LibraryChoices = std::map<std::string, std::string>;

/// The functions that a run will call.
using Functions = std::vector<const program::Function *>;

/// The size of an arena that serves each of them in turn.
inline int64_t arenaBytes(const Functions &functions) {
  int64_t bytes = 0;
  for (const program::Function *function : functions)
    bytes = std::max(bytes, function->arenaBytes);
  return bytes;
}

/// The host memory that their offloaded state takes.
inline int64_t hostBytes(const Functions &functions) {
  int64_t bytes = 0;
  for (const program::Function *function : functions)
    bytes = std::max(bytes, function->hostBytes);
  return bytes;
}

/// A kind of library call that a machine cannot be given.
struct Refusal {
  /// As acc-compile's --decompose takes it.
  std::string kind;
  std::string reason;
  /// Whether the library took it and failed, instead of declining it.
  bool isFault = false;

  /// For a user whose program does without it.
  std::string notice() const { return reason + ", so " + kind + " is decomposed, which is slower"; }
};

class Profile;

/// One rank's arena, and its host memory for offloaded state.
class Memory {
public:
  virtual ~Memory() = default;

  /// Blocking copies, for use while no call is under way.
  virtual void write(program::Address address, std::span<const std::byte> bytes) = 0;
  virtual void read(program::Address address, std::span<std::byte> bytes) = 0;
};

/// It is given the start of a call's `fetch` region.
using EarlyReceiver = std::function<void(std::span<const std::byte>)>;

/// That, and the means to run functions over it.
class Device : public Memory {
public:
  /// Calls that may be under way at once, so that the device never waits for the host.
  static constexpr int slots = 2;

  /// Finds out, before the device is given the functions, which of their library calls it must not
  /// be given. It overwrites their `isolationBytes` at the start of the arena, and no call may be
  /// under way. Throws RunError if the device gets one of the sample kernels wrong.
  virtual std::vector<Refusal> examine(const Functions &functions,
                                       std::span<const program::KernelSample> samples) {
    return {};
  }

  /// Takes a further function that fits in the arena, until it is removed. It was bound from
  /// `unbound`, which lives until it is unloaded, and whose `isolationBytes` at the start of the
  /// arena may be overwritten. All ranks must add and remove alike, and no call may be under way.
  virtual void add(const program::Function &function, const program::Function &unbound) {}
  virtual void remove(const program::Function &function) {}
  /// Once all that was bound from it is removed.
  virtual void unload(const program::Function &unbound) {}

  /// Chooses, among the functions that the device has, the one that the members below
  /// refer to. No call may be under way.
  virtual void select(const program::Function &function) = 0;
  /// Host memory for a slot's copy of the `feed` region.
  virtual std::span<std::byte> feed(int slot) = 0;
  /// Queues a call on the slot's feed, after those already started. It may run only in `finish`.
  virtual void start(int slot) = 0;
  /// Waits for the slot's call, and returns its copy of the `fetch` region, which is good until
  /// the next `start` or `finish`. Any early results go to `onEarly` on the way. Throws RunError.
  virtual std::span<const std::byte> finish(int slot, const EarlyReceiver &onEarly) = 0;

  /// The choices that this rank has made for itself and its peers.
  virtual LibraryChoices choices() const { return {}; }

  /// Times the calls that the profile admits, which changes none of their results. Null ends that.
  /// No call may be under way.
  void reportTo(Profile *chosen) { profile = chosen; }

protected:
  Profile *profile = nullptr;
};

// Each runtime executable links one back end, which defines these.

/// Comes before all else. Throws InputError if the machine lacks what the back end calls.
void loadLibraries();

/// With their versions. Throws InputError if no program could run here.
std::string describeLibraries();

/// The flags with which acc-compile would suit the program better to this machine's devices.
std::vector<std::string> flagsForMachine(const program::Program &program,
                                         const Placement &placement);

/// Gives this rank its device, and returns how many ranks share that. Every rank must take part.
/// Throws InputError if they may not share.
int64_t claimDevice(const Placement &placement, Store *store);

/// The largest arena that one of so many sharers should take, when it cannot know what it will
/// need. With all else that a plan counts, it takes no more than `limit`.
int64_t roomForArena(const program::Program &program, int64_t sharers, int64_t limit);

/// Throws InputError if this machine cannot run the functions on `placement.localRanks` ranks.
void checkMachine(const program::Program &program, const Functions &functions,
                  const Placement &placement);

/// The arena is zeroed. `store` is null for a job of one rank. The functions outlive the device.
/// It keeps to the `earlier` choices, where it meets their problems.
std::unique_ptr<Device> openDevice(const program::Program &program, const Functions &functions,
                                   const Placement &placement, Store *store,
                                   const LibraryChoices &earlier = {});

} // namespace acc::runtime
