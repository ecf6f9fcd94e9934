#include "pjrt/Station.h"

#include "acc/Support/Text.h"

namespace acc::runtime::pjrt {
namespace {

using program::Computation;
using program::Function;

const Computation &computationOf(const Function &function) {
  return std::get<Computation>(function.instructions.at(0).action);
}

bool liesIn(const program::Region &region, const Tensor &tensor) {
  program::Address address = tensor.address;
  return address.space == program::Space::Arena && region.offset <= address.offset &&
         address.offset < region.offset + region.bytes;
}

std::string describeLargest(const Computation &computation) {
  std::vector<const Tensor *> tensors;
  int64_t bytes = 0;
  for (const Tensor &tensor : computation.arguments) {
    tensors.push_back(&tensor);
    bytes += tensor.bytes();
  }
  std::vector<const Tensor *> largest(std::min<size_t>(3, tensors.size()));
  std::ranges::partial_sort_copy(tensors, largest, std::greater(), &Tensor::bytes, &Tensor::bytes);
  std::string names;
  for (const Tensor *tensor : largest)
    names += text(names.empty() ? "" : ", ", tensor->name, " (", formatBytes(tensor->bytes()), ')');
  return text(" The state and the batch take ", formatBytes(bytes), " on each, most of all ", names,
              '.');
}

/// `largest` is only asked if memory has run out.
auto explaining(std::string_view doing, const auto &largest, const auto &work) {
  try {
    return work();
  } catch (const PluginError &error) {
    if (error.code != abi::Code::ResourceExhausted)
      throw RunError(text("the PJRT plugin failed while ", doing, ": ", error.what()));
    throw RunError(
        text("a device ran out of memory while ", doing, '.', largest(),
             " Try --strategy fsdp, --recompute blocks, a larger --grad-accum or a smaller "
             "batch. The plugin says: ",
             error.what()));
  }
}

std::string nothing() { return ""; }

} // namespace

Station::Station(const program::Program &program, const Functions &functions,
                 const Placement &placement, Store *store)
    : client(program, placement, store), timeout(placement.timeout) {
  for (int64_t local = 0; local < placement.localRanks; ++local) {
    Arena &arena = ranks.emplace_back(client, local, arenaBytes(functions)).arena;
    for (const Function *function : functions)
      if (!function->instructions.empty())
        for (const Tensor &tensor : computationOf(*function).arguments)
          if (!liesIn(function->feed, tensor))
            arena.expect(tensor);
  }
}

Executable Station::compile(const Function &function) const {
  const Computation &computation = computationOf(function);
  return explaining(
      "compiling", [&] { return describeLargest(computation); },
      [&] { return client.compile(computation); });
}

void Station::write(int64_t localRank, program::Address address, std::span<const std::byte> bytes) {
  explaining("taking the weights", nothing, [&] { ranks[localRank].arena.write(address, bytes); });
}

void Station::read(int64_t localRank, program::Address address, std::span<std::byte> bytes) {
  explaining("giving back a tensor", nothing, [&] { ranks[localRank].arena.read(address, bytes); });
}

template <typename T>
T Station::takeOldest(std::deque<T> &queue, int64_t awaitedRank) {
  std::unique_lock lock(mutex);
  if (!arrived.wait_for(lock, timeout, [&] { return !queue.empty(); }))
    throw TimedOut(text("timed out after ", timeout.count(), " s waiting for rank ", awaitedRank,
                        " of this machine; acc-launch --timeout sets the limit"));
  T oldest = std::move(queue.front());
  queue.pop_front();
  return oldest;
}

void Station::handIn(int64_t localRank, std::vector<std::byte> feed) {
  std::scoped_lock lock(mutex);
  ranks[localRank].feeds.push_back(std::move(feed));
  arrived.notify_all();
}

void Station::launch(const Function &function, const Executable &executable) {
  const Computation &computation = computationOf(function);
  auto largest = std::make_shared<const std::string>(describeLargest(computation));
  int64_t count = std::ssize(ranks);
  std::vector<Call> calls(count);
  // For each device, its arguments and then its results.
  std::vector<std::vector<abi::Buffer *>> buffers(count);
  std::vector<abi::Buffer **> arguments, results;
  std::vector<abi::Event *> ends(count);

  explaining(
      "starting a step", [&] { return *largest; },
      [&] {
        for (int64_t local = 0; local < count; ++local) {
          std::vector<std::byte> feed = takeOldest(ranks[local].feeds, local);
          for (const Tensor &tensor : computation.arguments) {
            const Buffer &buffer =
                liesIn(function.feed, tensor)
                    ? calls[local].buffers.emplace_back(client.upload(
                          local, tensor, &feed[tensor.address.offset - function.feed.offset]))
                    : ranks[local].arena.get(tensor);
            buffers[local].push_back(buffer.get());
          }
          buffers[local].resize(computation.arguments.size() + computation.results.size());
          arguments.push_back(buffers[local].data());
          results.push_back(buffers[local].data() + computation.arguments.size());
        }
        abi::ExecuteOptions options{.launch = ++launches};
        call(abi::Execute{.executable = executable.get(),
                          .options = &options,
                          .arguments = arguments.data(),
                          .devices = ranks.size(),
                          .argumentCount = computation.arguments.size(),
                          .results = results.data(),
                          .done = ends.data()});

        for (int64_t local = 0; local < count; ++local) {
          Call &own = calls[local];
          own.largestState = largest;
          own.fetch.resize(function.fetch.bytes);
          own.events.emplace_back(ends[local]);
          for (abi::Buffer **next = results[local]; const Tensor &tensor : computation.results) {
            if (Buffer result(*next++); liesIn(function.fetch, tensor))
              own.events.push_back(
                  Client::download(own.buffers.emplace_back(std::move(result)), tensor,
                                   &own.fetch[tensor.address.offset - function.fetch.offset]));
            else
              ranks[local].arena.put(tensor, std::move(result));
          }
        }
      });

  std::scoped_lock lock(mutex);
  for (int64_t local = 0; local < count; ++local)
    ranks[local].calls.push_back(std::move(calls[local]));
  arrived.notify_all();
}

std::vector<std::byte> Station::collect(int64_t localRank) {
  Call call = takeOldest(ranks[localRank].calls, 0);
  explaining(
      "running a step", [&] { return *call.largestState; },
      [&] { std::ranges::for_each(call.events, await); });
  return std::move(call.fetch);
}

} // namespace acc::runtime::pjrt
