// Collectives, built from direct exchanges between the members of a group.
//
// They send as many bytes as ring algorithms do. Unlike those, they always combine values in order
// of position, so every rank, and every way of dividing a tensor, gets the same bits.
#pragma once

#include "cpu/Group.h"

namespace acc::runtime::cpu {

class Collectives {
public:
  /// Connects along every axis of the mesh.
  Collectives(std::span<const program::MeshAxis> mesh, const Placement &placement, Store *store);

  /// Returns when this rank's part is done.
  void run(const program::Collective &collective, std::byte *arena);

private:
  std::vector<std::unique_ptr<Group>> groups;
};

} // namespace acc::runtime::cpu
