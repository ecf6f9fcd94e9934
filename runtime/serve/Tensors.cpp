#include "serve/Tensors.h"

#include "acc/Support/Text.h"
#include "data/Element.h"
#include "state/Shard.h"

namespace acc::runtime {

using program::Space;
using program::State;
using request::Handle;

/// Host memory is taken only as it is used.
constexpr int64_t hostSpaceBytes = int64_t{1} << 40;

Tensors::Tensors(std::span<RemoteRank> ranks, std::vector<program::MeshAxis> given)
    : ranks(ranks), mesh(std::move(given)),
      ranksOfStage(std::ssize(ranks) / program::countStages(mesh)) {
  int64_t arenaBytes = INT64_MAX;
  for (const RemoteRank &rank : ranks)
    rank.send({Command::Measure});
  for (const RemoteRank &rank : ranks)
    arenaBytes = std::min<int64_t>(arenaBytes, std::stoll(rank.receive()));
  allocators.assign(program::countStages(mesh), {{Space::Arena, Allocator(arenaBytes)},
                                                 {Space::Host, Allocator(hostSpaceBytes)}});
}

void Tensors::keepForWork(int64_t stage, int64_t arenaBytes, int64_t hostBytes) {
  allocators[stage].at(Space::Arena).keepForWork(arenaBytes);
  allocators[stage].at(Space::Host).keepForWork(hostBytes);
}

bool Tensors::liesAs(Handle handle, const State &wanted) const {
  auto found = tensors.find(handle);
  return found != tensors.end() && found->second.state.liesLike(wanted);
}

int64_t Tensors::bytesOn(int64_t stage, const State &state) const {
  return Shard(state, mesh, stage * ranksOfStage).bytes(state.type);
}

void Tensors::create(Handle handle, const State &state) {
  Tensor tensor{state};
  tensor.addresses.resize(allocators.size());
  try {
    for (int64_t stage = 0; stage < std::ssize(allocators); ++stage)
      if (state.stage.value_or(stage) == stage)
        tensor.addresses[stage].emplace(
            spaceOf(state), allocators[stage].at(spaceOf(state)).allocate(bytesOn(stage, state)));
  } catch (const InputError &) {
    release(tensor);
    throw;
  }
  free(handle);
  tensors[handle] = std::move(tensor);
}

void Tensors::release(const Tensor &tensor) {
  for (int64_t stage = 0; stage < std::ssize(allocators); ++stage)
    if (const std::optional<program::Address> &address = tensor.addresses[stage])
      allocators[stage].at(address->space).free(address->offset, bytesOn(stage, tensor.state));
}

Tensors::Tensor &Tensors::at(Handle handle) {
  if (lost.contains(handle))
    throw RunError("a tensor was lost with its machine, and no replica has it");
  return tensors.at(handle);
}

void Tensors::free(Handle handle) {
  lost.erase(handle);
  if (auto entry = tensors.extract(handle))
    release(entry.mapped());
}

void Tensors::forEachShard(Handle handle, const auto &visit) {
  auto &[state, addresses] = tensors.at(handle);
  for (int64_t rank = 0; rank < std::ssize(ranks); ++rank)
    if (const std::optional<program::Address> &address = addresses[rank / ranksOfStage]) {
      state.address = *address;
      visit(state, Shard(state, mesh, rank), ranks[rank]);
    }
}

void Tensors::write(Handle handle, std::string_view elements) {
  int64_t size = program::byteSize(typeOf(handle));
  forEachShard(handle, [&](const State &state, const Shard &shard, RemoteRank &rank) {
    fillShard(state, shard, rank, [&](const Shard::Run &run, std::byte *to) {
      elements.copy(reinterpret_cast<char *>(to), run.count * size, run.whole * size);
    });
  });
}

std::string Tensors::read(Handle handle) {
  int64_t size = program::byteSize(typeOf(handle));
  std::string elements(program::elementCount(tensors.at(handle).state.shape) * size, '\0');
  forEachShard(handle, [&](const State &state, const Shard &shard, RemoteRank &rank) {
    readShard(state, shard, rank, [&](const Shard::Run &run, std::string_view values) {
      std::ranges::copy(values, elements.begin() + run.whole * size);
    });
  });
  return elements;
}

void Tensors::clear(Handle handle) {
  forEachShard(handle, [](const State &state, const Shard &shard, RemoteRank &rank) {
    rank.send({.kind = Command::Clear, .address = state.address, .count = shard.bytes(state.type)});
  });
}

bool Tensors::fill(const request::Write &request) {
  std::string slice = printJson(request.file);
  std::vector<const RemoteRank *> holders;
  forEachShard(request.tensor, [&](const State &state, const Shard &, RemoteRank &rank) {
    rank.send({Command::Fill, request.function, 0, state.address, request.slot},
              std::as_bytes(std::span(slice)));
    holders.push_back(&rank);
  });
  return std::ranges::count_if(holders, [](auto *rank) { return !rank->receive().empty(); }) == 0;
}

std::vector<std::string> Tensors::tellExtents(Command command) {
  std::vector<std::vector<Extent>> extents(allocators.size());
  for (const auto &[handle, tensor] : tensors)
    for (int64_t stage = 0; stage < std::ssize(allocators); ++stage)
      if (const std::optional<program::Address> &address = tensor.addresses[stage])
        extents[stage].push_back({*address, bytesOn(stage, tensor.state)});
  for (int64_t rank = 0; rank < std::ssize(ranks); ++rank)
    ranks[rank].send(command, std::as_bytes(std::span(extents[rank / ranksOfStage])));
  std::vector<std::string> failures(ranks.size());
  std::ranges::transform(ranks, failures.begin(), &RemoteRank::receive);
  return failures;
}

std::string Tensors::save(int64_t snapshot) {
  for (const std::string &failure : tellExtents({.kind = Command::Save, .count = snapshot}))
    if (!failure.empty())
      throw RunError(failure);
  program::Program listed;
  for (const auto &[handle, tensor] : tensors)
    listed.state.emplace_back(tensor.state).aliases = {text(handle)};
  for (Handle handle : lost)
    listed.state.push_back({.aliases = {text(handle), "lost"}});
  return program::serialize(listed);
}

bool Tensors::copyFromReplica(const Tensor &tensor, int64_t rank,
                              std::span<const std::string> failures) {
  int64_t stage = rank / ranksOfStage;
  const std::optional<program::Address> &address = tensor.addresses[stage];
  Shard own(tensor.state, mesh, rank);
  for (int64_t other = stage * ranksOfStage; address && other < (stage + 1) * ranksOfStage;
       ++other) {
    if (!failures[other].empty() || Shard(tensor.state, mesh, other).start != own.start)
      continue;
    std::vector<std::byte> piece;
    for (int64_t done = 0, bytes = own.bytes(tensor.state.type); done < bytes;
         done += weightPieceBytes) {
      piece.resize(std::min(weightPieceBytes, bytes - done));
      ranks[other].read(*address + done, piece);
      ranks[rank].write(*address + done, piece);
    }
    return true;
  }
  return !address;
}

void Tensors::restore(int64_t snapshot, std::string_view saved) {
  for (const State &state : program::deserialize(saved).state) {
    if (Handle handle = std::stoll(state.aliases.at(0)); state.aliases.size() > 1)
      lost.insert(handle);
    else
      create(handle, state);
  }
  std::vector<std::string> failures = tellExtents({.kind = Command::Restore, .count = snapshot});
  std::set<Handle> incomplete;
  for (int64_t rank = 0; rank < std::ssize(ranks); ++rank)
    for (const auto &[handle, tensor] : tensors)
      if (!failures[rank].empty() && !copyFromReplica(tensor, rank, failures))
        incomplete.insert(handle);
  for (Handle handle : incomplete)
    free(handle);
  lost.merge(incomplete);
}

void Tensors::reshard(Handle handle, const State &wanted) {
  std::string elements = read(handle);
  if (typeOf(handle) != wanted.type) {
    std::string converted(program::elementCount(wanted.shape) * program::byteSize(wanted.type),
                          '\0');
    if (auto value = convert(elementOf(typeOf(handle)), elements, elementOf(wanted.type),
                             reinterpret_cast<std::byte *>(converted.data())))
      throw InputError(
          text("a tensor holds ", *value, ", which does not fit ", program::name(wanted.type)));
    elements = std::move(converted);
  }
  create(handle, wanted);
  write(handle, elements);
}

} // namespace acc::runtime
