// The back end for any device that has a PJRT plugin. A machine's first rank owns the devices, and
// its other ranks are guests there.
#include "observe/Profile.h"
#include "pjrt/Guests.h"

#include <array>
#include <future>
#include <utility>

namespace acc::runtime {
namespace {

using program::Function;

class PjrtDevice : public Device {
public:
  void select(const Function &function) override {
    selected = &function;
    feeds.fill(std::vector<std::byte>(function.feed.bytes));
  }

  std::span<std::byte> feed(int slot) override { return feeds.at(slot); }

  void start(int slot) override {
    starts.at(slot) = Moment::clock::now();
    handIn(feeds.at(slot));
  }

  std::span<const std::byte> finish(int slot, const EarlyReceiver &) override {
    fetch = collect();
    Moment start = std::max(starts.at(slot), lastEnd);
    lastEnd = Moment::clock::now();
    if (profile && profile->admit(*selected))
      profile->add({selected, start, lastEnd, {{selected->instructions.data(), start, lastEnd}}});
    return fetch;
  }

protected:
  virtual void handIn(const std::vector<std::byte> &feed) = 0;
  virtual std::vector<std::byte> collect() = 0;

  const Function *selected = nullptr;

private:
  std::array<std::vector<std::byte>, slots> feeds;
  std::vector<std::byte> fetch;
  std::array<Moment, slots> starts;
  Moment lastEnd;
};

class OwnerDevice final : public PjrtDevice {
public:
  OwnerDevice(const program::Program &program, const Functions &functions,
              const Placement &placement, Store *store)
      : station(program, functions, placement, store) {
    for (const Function *function : functions)
      if (!function->instructions.empty())
        add(*function, *function);
    guests = pjrt::hostGuests(station, placement, store);
  }

  void write(program::Address address, std::span<const std::byte> bytes) override {
    station.write(0, address, bytes);
  }
  void read(program::Address address, std::span<std::byte> bytes) override {
    station.read(0, address, bytes);
  }

  void add(const Function &function, const Function &unbound) override {
    if (!compiled.contains(&unbound))
      compiled[&unbound] = station.compile(unbound);
    originals[&function] = &unbound;
  }
  void remove(const Function &function) override { originals.erase(&function); }
  void unload(const Function &unbound) override { compiled.erase(&unbound); }

private:
  using Launch = std::shared_future<void>;

  // A plugin may run the whole call before it returns, which must not hold up the results of the
  // call before. So each is launched on a thread, after that one.
  void handIn(const std::vector<std::byte> &feed) override {
    station.handIn(0, feed);
    auto launch = [this, function = selected, executable = &compiled.at(originals.at(selected)),
                   previous = launches.empty() ? Launch() : launches.back()]() mutable {
      if (previous.valid())
        std::exchange(previous, {}).get();
      station.launch(*function, *executable);
    };
    launches.push_back(std::async(std::launch::async, std::move(launch)).share());
  }

  std::vector<std::byte> collect() override {
    launches.front().get();
    launches.pop_front();
    return station.collect(0);
  }

  pjrt::Station station;
  std::map<const Function *, pjrt::Executable> compiled;
  std::map<const Function *, const Function *> originals;
  std::deque<Launch> launches;
  /// Last, so that all else stays until they have left.
  std::vector<std::jthread> guests;
};

class GuestDevice final : public PjrtDevice {
public:
  GuestDevice(const Placement &placement, Store &store) : guest(placement, store) {}

  void write(program::Address address, std::span<const std::byte> bytes) override {
    guest.write(address, bytes);
  }
  void read(program::Address address, std::span<std::byte> bytes) override {
    guest.read(address, bytes);
  }

private:
  void handIn(const std::vector<std::byte> &feed) override { guest.handIn(feed); }
  std::vector<std::byte> collect() override { return guest.collect(); }

  pjrt::Guest guest;
};

} // namespace

// Only the program says which plugin to load.
void loadLibraries() {}

std::string describeLibraries() { return "any plugin that a program names"; }

std::vector<std::string> flagsForMachine(const program::Program &, const Placement &) { return {}; }

int64_t claimDevice(const Placement &, Store *) { return 1; }

// These are only addresses. The plugin says when a device is full.
int64_t roomForArena(const program::Program &, int64_t, int64_t) { return int64_t{1} << 39; }

void checkMachine(const program::Program &program, const Functions &, const Placement &placement) {
  if (placement.localRank > 0)
    return;
  ::setenv("TF_CPP_MIN_LOG_LEVEL", "1", /*replace=*/0); // XLA then prints only what is amiss.
  pjrt::loadPlugin(program);
}

std::unique_ptr<Device> openDevice(const program::Program &program, const Functions &functions,
                                   const Placement &placement, Store *store,
                                   const LibraryChoices &) {
  if (placement.localRank > 0)
    return std::make_unique<GuestDevice>(placement, *store);
  return std::make_unique<OwnerDevice>(program, functions, placement, store);
}

} // namespace acc::runtime
