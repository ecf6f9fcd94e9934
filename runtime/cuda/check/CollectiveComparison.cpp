#include "check/Comparisons.h"
#include "device/Mesh.h"

namespace acc::runtime::cuda {

Finding compare(program::CollectiveKind kind, int64_t axis, int64_t rank, Collectives &collectives,
                Bench &bench) {
  using enum program::CollectiveKind;
  constexpr int64_t count = 67;
  constexpr auto type = program::DType::F32;
  int64_t size = collectives.mesh()[axis].size;
  int64_t position = axisPosition(collectives.mesh(), axis, rank);
  // Whole numbers, whose sums are exact.
  auto element = [](int64_t owner, int64_t index) {
    return static_cast<double>((owner * 31 + index) % 251);
  };
  bool scatters = kind == ReduceScatter || kind == AllToAll;
  bool gathers = kind == AllGather || kind == AllToAll;
  Numbers own(scatters ? size * count : count);
  for (int64_t index = 0; index < std::ssize(own); ++index)
    own[index] = element(position, index);
  Numbers wanted(gathers ? size * count : count);
  for (int64_t owner = 0; owner < size; ++owner)
    for (int64_t index = 0; index < count; ++index)
      wanted[gathers ? owner * count + index : index] +=
          element(owner, scatters ? position * count + index : index);

  program::Collective collective{.kind = kind,
                                 .axis = axis,
                                 .type = type,
                                 .count = kind == AllToAll ? size * count : count,
                                 .from = bench.add(own, type),
                                 .to = bench.addResult(std::ssize(wanted), type)};
  bench.run([&](std::byte *arena) { collectives.enqueueAndAwait(collective, arena); });
  return compareNumbers(bench.read(collective.to, std::ssize(wanted), type), wanted, 0,
                        "the result");
}

} // namespace acc::runtime::cuda
