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

constexpr size_t scratchBytes = 4 << 20;
/// Up to this size an all-reduce takes one exchange instead of two: latency is all that counts.
constexpr size_t smallBytes = 1024;

using Source = std::span<const std::byte>;
using Target = std::span<std::byte>;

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
  else if (op.type == DType::I32)
    combineAs<int32_t, uint32_t>(op.reduction, sources, target);
  else if (op.type == DType::I64)
    combineAs<int64_t, uint64_t>(op.reduction, sources, target);
  else
    throw RunError(text("the CPU cannot reduce ", program::name(op.type), " across ranks"));
}

/// What a span has of the bytes [start, start + size).
template <typename Span>
Span window(Span bytes, size_t start, size_t size) {
  Span rest = bytes.subspan(std::min(start, bytes.size()));
  return rest.first(std::min(size, rest.size()));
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
void reduceScatter(const Collective &op, Group &group, std::span<const Source> parts, Target target,
                   Target scratch) {
  size_t chunk = scratch.size() / group.size() / 64 * 64;
  std::vector<Group::Transfer> transfers(group.size());
  std::vector<Source> contributions(group.size());
  for (size_t start = 0; start < parts[0].size(); start += chunk) {
    Target result = window(target, start, chunk);
    for (int64_t p = 0; p < group.size(); ++p) {
      transfers[p] = {window(parts[p], start, chunk), scratch.subspan(p * chunk, result.size())};
      contributions[p] = p == group.position() ? transfers[p].send : transfers[p].receive;
    }
    group.exchange(transfers);
    combine(op, contributions, result);
  }
}

/// Sends this position's part to all, and receives the other parts.
void allGather(Group &group, std::span<const Target> parts) {
  std::vector<Group::Transfer> transfers(group.size());
  for (int64_t p = 0; p < group.size(); ++p)
    transfers[p] = {parts[group.position()], parts[p]};
  group.exchange(transfers);
}

void allReduce(const Collective &op, Group &group, Source from, Target to, Target scratch) {
  if (from.size() <= smallBytes) {
    reduceScatter(op, group, std::vector(group.size(), from), to, scratch);
    return;
  }
  size_t partBytes = (op.count + group.size() - 1) / group.size() * program::byteSize(op.type);
  std::vector<Target> parts = divide(to, group.size(), partBytes);
  reduceScatter(op, group, divide(from, group.size(), partBytes), parts[group.position()], scratch);
  allGather(group, parts);
}

} // namespace

Collectives::Collectives(std::span<const program::MeshAxis> mesh, const Placement &placement,
                         Store *store)
    : scratch(scratchBytes) {
  for (int64_t axis = 0; axis < std::ssize(mesh); ++axis)
    groups.emplace_back(mesh, axis, placement, store);
}

void Collectives::run(const Collective &collective, std::byte *arena) {
  Group &group = groups.at(collective.axis);
  size_t bytes = collective.count * program::byteSize(collective.type);
  const std::byte *from = arena + collective.from;
  std::byte *to = arena + collective.to;
  switch (collective.kind) {
  case CollectiveKind::AllReduce:
    allReduce(collective, group, {from, bytes}, {to, bytes}, scratch);
    break;
  case CollectiveKind::AllGather:
    std::memmove(to + group.position() * bytes, from, bytes);
    allGather(group, divide(Target(to, bytes * group.size()), group.size(), bytes));
    break;
  case CollectiveKind::ReduceScatter:
    reduceScatter(collective, group,
                  divide(Source(from, bytes * group.size()), group.size(), bytes), {to, bytes},
                  scratch);
    break;
  }
}

} // namespace acc::runtime::cpu
