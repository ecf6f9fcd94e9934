#include "Domain.h"

#include "acc/IR/Fusion.h"

namespace acc {

Domain Domain::of(Value value) {
  auto reduce = value.getDefiningOp<ReduceOp>();
  if (!reduce)
    return {.count = countOf(value), .standsAlone = hasOwnKernel(value.getDefiningOp())};
  Value input = reduce.getInput();
  if (reduce.reducesRows())
    return {.count = countOf(input), .columns = reduce.getReducedCount(), .reducesRows = true};
  if (isPartial(value))
    return {.count = countOf(input), .columns = shapeOf(input)[2], .chunk = shapeOf(input)[1]};
  return {.count = countOf(value), .reducesSerially = true};
}

std::optional<Domain> Domain::with(const Domain &other) const {
  auto differ = [](int64_t a, int64_t b) { return a != 0 && b != 0 && a != b; };
  Domain joined{.count = count,
                .columns = std::max(columns, other.columns),
                .chunk = std::max(chunk, other.chunk),
                .reducesRows = reducesRows || other.reducesRows,
                .reducesSerially = reducesSerially || other.reducesSerially};
  bool perRow = reducesRows && other.columns == 0 && other.count * columns == count;
  if (standsAlone || other.standsAlone || (joined.reducesSerially && joined.columns != 0) ||
      differ(columns, other.columns) || differ(chunk, other.chunk) ||
      (other.count != count && !perRow))
    return std::nullopt;
  return joined;
}

} // namespace acc
