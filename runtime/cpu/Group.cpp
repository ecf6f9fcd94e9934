#include "cpu/Group.h"

#include "acc/Support/Text.h"
#include "device/Mesh.h"

namespace acc::runtime::cpu {

TimedOut Membership::timedOut(int64_t peer) const {
  return TimedOut(text("timed out after ", timeout.count(), " s waiting for rank ", ranks[peer],
                       "; acc-launch --timeout sets the limit"));
}

RunError Membership::lost(int64_t peer, std::string_view reason) const {
  return RunError(text("lost the connection to rank ", ranks[peer], ": ", reason));
}

std::unique_ptr<Group> joinGroup(std::span<const program::MeshAxis> mesh, int64_t axis,
                                 const Placement &placement, Store *store) {
  Membership members{axisGroup(mesh, axis, placement.rank),
                     axisPosition(mesh, axis, placement.rank), placement.timeout};
  members.name = text(mesh[axis].name, '/', members.ranks[0], '/');
  members.address = placement.address;
  auto isHere = [&](int64_t rank) {
    const std::vector<int64_t> &machineOf = placement.machineOf;
    return placement.localRanks == placement.ranks ||
           (!machineOf.empty() && machineOf[rank] == machineOf[placement.rank]);
  };
  if (members.ranks.size() > 1 && std::ranges::all_of(members.ranks, isHere))
    if (std::unique_ptr<Group> group = joinBySharedMemory(members, *store))
      return group;
  return joinByTcp(members, store);
}

} // namespace acc::runtime::cpu
