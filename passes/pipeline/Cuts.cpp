#include "Cuts.h"

#include <cmath>

namespace acc {

double costOf(Operation *op, int64_t elementFlops) {
  if (auto costed = dyn_cast<Costed>(op))
    return static_cast<double>(costed.flops());
  if (op->hasTrait<Movement>() || op->getNumOperands() == 0 || isCollective(op))
    return 0;
  // A composite makes several passes over its input.
  int64_t passes = isa<Decomposable>(op) ? 4 : 1;
  Value largest = isa<GatherOp>(op) ? op->getResult(0) : op->getOperand(0);
  return static_cast<double>(passes * elementFlops * countOf(largest));
}

SmallVector<Cut> chooseCuts(ArrayRef<Cut> candidates, double totalCost, int64_t stages) {
  if (stages == 1)
    return {};
  // The slowest stage sets the pace. A high power stands for that, and still balances the others.
  auto imbalance = [&](double cost) {
    constexpr double power = 8;
    return std::pow(cost * static_cast<double>(stages) / std::max(totalCost, 1.0), power) / power;
  };
  // A cut of twice the usual width is as bad as a stage that is about 8% too slow.
  auto widths = llvm::map_to_vector(candidates, [](const Cut &cut) { return cut.bytes; });
  llvm::sort(widths);
  double perByte = 0.05 / static_cast<double>(std::max<int64_t>(widths[widths.size() / 4], 1));

  // For each candidate: the least penalty of the stages up to it, and the cut before on that way.
  size_t count = candidates.size();
  std::vector<double> best;
  std::vector<std::vector<size_t>> previous(stages, std::vector<size_t>(count));
  for (const Cut &cut : candidates)
    best.push_back(imbalance(cut.costBefore) + perByte * static_cast<double>(cut.bytes));
  auto bestBefore = [&](size_t end, double costBefore, size_t &chosen) {
    double least = INFINITY;
    for (size_t index = 0; index < end; ++index) {
      double penalty = best[index] + imbalance(costBefore - candidates[index].costBefore);
      if (penalty < least)
        least = penalty, chosen = index;
    }
    return least;
  };
  for (int64_t stage = 1; stage + 1 < stages; ++stage)
    for (size_t index = count; index-- > 0;)
      best[index] = bestBefore(index, candidates[index].costBefore, previous[stage][index]) +
                    perByte * static_cast<double>(candidates[index].bytes);

  size_t index = 0;
  bestBefore(count, totalCost, index);
  SmallVector<Cut> cuts(stages - 1);
  for (int64_t stage = stages - 2; stage >= 0; index = previous[stage--][index])
    cuts[stage] = candidates[index];
  return cuts;
}

} // namespace acc
