// The devices, arranged along axes that each divide something.
#pragma once

#include "acc/Program/Program.h"

#include <array>

namespace acc {

inline constexpr int64_t mostDevices = 1 << 16;

enum class Divides : uint8_t { Batch, BatchAndState, Layers, Depth, Sequence, Experts };

struct Mesh {
  int64_t dp = 1, fsdp = 1, tp = 1, pp = 1, cp = 1, ep = 1;

  /// From "dp=2,tp=4". Throws InputError.
  static Mesh parse(const std::string &word);
  std::string str() const;
  /// The same, without the axes of one device.
  std::string brief() const;
  /// The one of --strategy's names that describes it best.
  std::string strategy() const;

  /// The axes that have several devices. Ranks are numbered row-major over them.
  std::vector<program::MeshAxis> layout() const;
  std::vector<std::string> axisNames() const;
  int64_t devices() const;
  /// The parts that a batch is divided into.
  int64_t dataRanks() const;
  /// The parts that each stage's weights are stored in, besides those of `tp`.
  int64_t shards() const { return fsdp * cp * ep; }

  bool operator==(const Mesh &) const = default;
};

struct Axis {
  std::string_view name;
  int64_t Mesh::*size;
  Divides role;
  /// The less an axis talks, the further apart its ranks may be.
  int distance;
};

inline constexpr std::array<Axis, 6> meshAxes{{{"dp", &Mesh::dp, Divides::Batch, 4},
                                               {"fsdp", &Mesh::fsdp, Divides::BatchAndState, 3},
                                               {"tp", &Mesh::tp, Divides::Layers, 0},
                                               {"pp", &Mesh::pp, Divides::Depth, 5},
                                               {"cp", &Mesh::cp, Divides::Sequence, 1},
                                               {"ep", &Mesh::ep, Divides::Experts, 2}}};

/// Whether the axis of that name gives each of its devices other rows.
bool dividesBatch(std::string_view axis);

} // namespace acc
