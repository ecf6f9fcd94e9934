// The ranks tell each other which GPU they have, and set NCCL up for that.
//
// A count of visible GPUs says nothing: Slurm may show each rank only its own.

#include "Machine.h"
#include "acc/Support/Environment.h"
#include "acc/Support/Error.h"
#include "acc/Support/Hash.h"
#include "acc/Support/Text.h"

#include <iostream>

namespace acc::runtime::cuda {
namespace {

struct Claim {
  /// Hashes: of the GPU's identity, and of the name that the rank knows it by.
  uint64_t gpu = 0, name = 0;
  int64_t machine = 0;
};

std::vector<Claim> exchangeClaims(const Placement &placement, Store &store, int gpu) {
  cudaUUID_t identity = propertiesOf(gpu).uuid;
  store.set(text("gpu/", placement.rank),
            text(hashBytes({identity.bytes, sizeof identity.bytes}), ' ',
                 hashBytes(text(gpu, " of ", environment("CUDA_VISIBLE_DEVICES").value_or("all"))),
                 ' ', placement.machineOf.empty() ? 0 : placement.machineOf[placement.rank], ' '));
  if (placement.rank == 0) {
    std::string all;
    for (int64_t rank = 0; rank < placement.ranks; ++rank)
      all += store.get(text("gpu/", rank));
    store.set("gpu/all", all);
  }
  std::istringstream words(store.get("gpu/all"));
  std::vector<Claim> claims(placement.ranks);
  for (Claim &claim : claims)
    words >> claim.gpu >> claim.name >> claim.machine;
  return claims;
}

/// The first two ranks of which it holds.
std::optional<std::pair<size_t, size_t>> findPair(std::span<const Claim> claims,
                                                  const auto &holds) {
  for (size_t later = 0; later < claims.size(); ++later)
    for (size_t earlier = 0; earlier < later; ++earlier)
      if (holds(claims[earlier], claims[later]))
        return std::pair(earlier, later);
  return std::nullopt;
}

/// NCCL takes its settings from the environment alone. The user's own come first.
void suggest(const char *name, const char *value) { setenv(name, value, /*replace=*/0); }

void shareGpus(const Placement &placement, std::pair<size_t, size_t> ranks) {
  if (!placement.shareGpu)
    throw InputError(text("ranks ", ranks.first, " and ", ranks.second, " have the same GPU; ",
                          "give each rank its own, as srun --gpus-per-task=1 does"));
  // NCCL refuses two ranks of one host on one GPU, so each claims a host of its own.
  setenv("NCCL_HOSTID", text("acc-rank-", placement.rank).c_str(), /*replace=*/1);
  if (placement.localRanks == placement.ranks)
    suggest("NCCL_IB_DISABLE", "1");
}

/// One name for two GPUs means that a cgroup keeps each rank from the others' GPUs. NCCL would try
/// to map their memory all the same, and fail.
bool areWalledOff(const Claim &a, const Claim &b) {
  return a.machine == b.machine && a.name == b.name && a.gpu != b.gpu;
}

void avoidPeerAccess(const Placement &placement) {
  if (placement.rank == 0 && !environment("NCCL_P2P_DISABLE"))
    std::cerr
        << "warning: the ranks of a machine are kept from each other's GPUs, so they exchange "
           "through host memory and not NVLink; ask Slurm for --gpus-per-node instead\n";
  suggest("NCCL_P2P_DISABLE", "1");
}

} // namespace
} // namespace acc::runtime::cuda

int64_t acc::runtime::claimDevice(const Placement &placement, Store *store) {
  using namespace cuda;
  int gpu = selectGpu(placement);
  if (!store)
    return 1;
  std::vector<Claim> claims = exchangeClaims(placement, *store, gpu);
  if (auto ranks = findPair(claims, [](const Claim &a, const Claim &b) { return a.gpu == b.gpu; }))
    shareGpus(placement, *ranks);
  else if (findPair(claims, areWalledOff))
    avoidPeerAccess(placement);
  if (placement.localRanks == placement.ranks)
    suggest("NCCL_SOCKET_IFNAME", "lo");
  // Sums in an NVLink switch do not repeat bit for bit.
  suggest("NCCL_NVLS_ENABLE", "0");
  return std::ranges::count(claims, claims[placement.rank].gpu, &Claim::gpu);
}
