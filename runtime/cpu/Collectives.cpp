#include "cpu/Collectives.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace acc::runtime::cpu {
namespace {

using program::Collective;
using program::CollectiveKind;
using program::DType;
using program::Reduction;

/// Up to this size an all-reduce takes one exchange instead of two: latency is all that counts.
constexpr size_t smallBytes = 1024;

/// Folds the sources into the target, which may be one of them, a block at a time.
template <typename T, typename Operation>
void fold(std::span<const Source> sources, Target target, Operation operation) {
  std::array<T, 1024> block;
  for (size_t start = 0; start < target.size(); start += sizeof block) {
    size_t bytes = std::min(sizeof block, target.size() - start);
    std::memcpy(block.data(), &sources[0][start], bytes);
    for (Source source : sources.subspan(1)) {
      const auto *values = reinterpret_cast<const T *>(&source[start]);
      for (size_t i = 0; i < bytes / sizeof(T); ++i)
        block[i] = operation(block[i], values[i]);
    }
    std::memcpy(&target[start], block.data(), bytes);
  }
}

/// Sums and products are taken in `Wrapping`, where overflow is defined. Max and min keep a NaN.
template <typename T, typename Wrapping>
void combineAs(Reduction reduction, std::span<const Source> sources, Target target) {
  auto isNan = [](T value) { return __builtin_isnan(static_cast<float>(value)); };
  switch (reduction) {
  case Reduction::Sum:
    return fold<Wrapping>(sources, target, std::plus());
  case Reduction::Product:
    return fold<Wrapping>(sources, target, std::multiplies());
  case Reduction::Max:
    return fold<T>(sources, target, [&](T a, T b) { return a > b || isNan(a) ? a : b; });
  case Reduction::Min:
    return fold<T>(sources, target, [&](T a, T b) { return a < b || isNan(a) ? a : b; });
  }
}

void combine(const Collective &op, std::span<const Source> sources, Target target) {
  if (op.type == DType::F32)
    combineAs<float, float>(op.reduction, sources, target);
  else if (op.type == DType::F64)
    combineAs<double, double>(op.reduction, sources, target);
  else if (op.type == DType::I32)
    combineAs<int32_t, uint32_t>(op.reduction, sources, target);
  else if (op.type == DType::I64)
    combineAs<int64_t, uint64_t>(op.reduction, sources, target);
  else
    throw RunError(text("the CPU cannot reduce ", program::name(op.type), " across ranks"));
}

template <typename Span>
std::vector<Span> divide(Span bytes, int64_t parts, size_t partBytes) {
  std::vector<Span> divided(parts);
  for (int64_t part = 0; part < parts; ++part)
    divided[part] = window(bytes, part * partBytes, partBytes);
  return divided;
}

/// Sends `parts[p]` to each position p, and reduces what all have for this position into `target`.
/// No part is longer than the first.
void reduceScatter(const Collective &op, Group &group, std::span<const Source> parts,
                   Target target) {
  size_t chunk = group.partBytes();
  std::vector<Source> pieces(group.size());
  for (size_t start = 0; start < parts[0].size(); start += chunk) {
    for (int64_t p = 0; p < group.size(); ++p)
      pieces[p] = window(parts[p], start, chunk);
    combine(op, group.exchange(pieces), window(target, start, chunk));
  }
}

void allToAll(Group &group, std::span<const Source> from, std::span<const Target> to) {
  size_t chunk = group.partBytes();
  std::vector<Source> pieces(group.size());
  for (size_t start = 0; start < from[0].size(); start += chunk) {
    for (int64_t p = 0; p < group.size(); ++p)
      pieces[p] = window(from[p], start, chunk);
    std::vector<Source> received = group.exchange(pieces);
    for (int64_t p = 0; p < group.size(); ++p)
      std::ranges::copy(received[p], &to[p][start]);
  }
}

/// A piece at a time, so that each is still in the cache when it is gathered.
void allReduce(const Collective &op, Group &group, Source from, Target to) {
  if (from.size() <= smallBytes) {
    reduceScatter(op, group, std::vector(group.size(), from), to);
    return;
  }
  size_t chunk = group.partBytes() * group.size();
  for (size_t start = 0; start < from.size(); start += chunk) {
    Source piece = window(from, start, chunk);
    size_t partBytes = (piece.size() + 64 * group.size() - 1) / group.size() / 64 * 64;
    std::vector<Target> parts = divide(window(to, start, chunk), group.size(), partBytes);
    reduceScatter(op, group, divide(piece, group.size(), partBytes), parts[group.position()]);
    group.gather(parts);
  }
}

} // namespace

Collectives::Collectives(std::span<const program::MeshAxis> mesh, const Placement &placement,
                         Store *store) {
  for (int64_t axis = 0; axis < std::ssize(mesh); ++axis)
    groups.push_back(joinGroup(mesh, axis, placement, store));
}

void Collectives::run(const Collective &collective, std::byte *arena) {
  Group &group = *groups.at(collective.axis);
  size_t bytes = collective.count * program::byteSize(collective.type);
  const std::byte *from = arena + collective.from;
  std::byte *to = arena + collective.to;
  switch (collective.kind) {
  case CollectiveKind::AllReduce:
    allReduce(collective, group, {from, bytes}, {to, bytes});
    break;
  case CollectiveKind::AllGather:
    std::memmove(to + group.position() * bytes, from, bytes);
    group.gather(divide(Target(to, bytes * group.size()), group.size(), bytes));
    break;
  case CollectiveKind::ReduceScatter:
    reduceScatter(collective, group,
                  divide(Source(from, bytes * group.size()), group.size(), bytes), {to, bytes});
    break;
  case CollectiveKind::AllToAll:
    allToAll(group, divide(Source(from, bytes), group.size(), bytes / group.size()),
             divide(Target(to, bytes), group.size(), bytes / group.size()));
    break;
  case CollectiveKind::Send:
    group.send(collective.peer, {from, bytes});
    break;
  case CollectiveKind::Receive:
    group.receive(collective.peer, {to, bytes});
    break;
  }
}

} // namespace acc::runtime::cpu
