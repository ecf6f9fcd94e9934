// What this machine offers a rank.
#pragma once

#include <cstdint>

namespace acc::runtime::cpu {

/// $OMP_NUM_THREADS, or else an equal share of the cores that this process may use.
int threadsPerRank(int64_t localRanks);

} // namespace acc::runtime::cpu
