// Where a rank stands in the mesh. Ranks are numbered row-major over its axes.
#pragma once

#include "acc/Program/Program.h"

#include <span>
#include <vector>

namespace acc::runtime {

/// The difference in rank between neighbours along an axis.
inline int64_t axisStride(std::span<const program::MeshAxis> mesh, int64_t axis) {
  int64_t stride = 1;
  for (const program::MeshAxis &faster : mesh.subspan(axis + 1))
    stride *= faster.size;
  return stride;
}

inline int64_t axisPosition(std::span<const program::MeshAxis> mesh, int64_t axis, int64_t rank) {
  return rank / axisStride(mesh, axis) % mesh[axis].size;
}

/// The ranks that differ from `rank` along `axis` alone, itself included, in order of position.
inline std::vector<int64_t> axisGroup(std::span<const program::MeshAxis> mesh, int64_t axis,
                                      int64_t rank) {
  int64_t stride = axisStride(mesh, axis);
  int64_t first = rank - axisPosition(mesh, axis, rank) * stride;
  std::vector<int64_t> group(mesh[axis].size);
  for (int64_t position = 0; position < mesh[axis].size; ++position)
    group[position] = first + position * stride;
  return group;
}

} // namespace acc::runtime
