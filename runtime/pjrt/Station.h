// A machine's devices at work. One process must own them all, as on a TPU host, and it starts a
// call on all at once. Each rank hands in its own feed, and collects its own results.
#pragma once

#include "pjrt/Arena.h"

#include <condition_variable>
#include <deque>
#include <mutex>

namespace acc::runtime::pjrt {

/// A member that takes a local rank is for the one thread that acts for that rank. The others are
/// for the first rank, one at a time. All throw RunError.
class Station {
public:
  Station(const program::Program &program, const Functions &functions, const Placement &placement,
          Store *store);

  Executable compile(const program::Function &function) const;

  void write(int64_t localRank, program::Address address, std::span<const std::byte> bytes);
  void read(int64_t localRank, program::Address address, std::span<std::byte> bytes);

  void handIn(int64_t localRank, std::vector<std::byte> feed);
  /// Starts the function, once every rank has handed in a feed.
  void launch(const program::Function &function, const Executable &executable);
  /// Waits for the rank's oldest call, and returns its `fetch` region.
  std::vector<std::byte> collect(int64_t localRank);

private:
  struct Call {
    std::vector<std::byte> fetch;
    std::vector<Buffer> buffers;
    /// The call's own end, and then its downloads.
    std::vector<Event> events;
    std::shared_ptr<const std::string> largestState;
  };
  struct Rank {
    Rank(const Client &client, int64_t localRank, int64_t bytes)
        : arena(client, localRank, bytes) {}

    Arena arena;
    std::deque<std::vector<std::byte>> feeds;
    std::deque<Call> calls;
  };

  template <typename T>
  T takeOldest(std::deque<T> &queue, int64_t awaitedRank);

  Client client;
  std::chrono::seconds timeout;
  std::deque<Rank> ranks;
  std::mutex mutex;
  std::condition_variable arrived;
  int launches = 0;
};

} // namespace acc::runtime::pjrt
