// The devices, arranged along axes that each divide something.
#pragma once

#include "acc/Program/Program.h"

#include <array>

namespace acc {

inline constexpr int64_t mostDevices = 1 << 16;

enum class Divides : uint8_t { Batch, BatchAndState, Layers, Depth };

struct Mesh {
  int64_t dp = 1, fsdp = 1, tp = 1, pp = 1;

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

  bool operator==(const Mesh &) const = default;
};

struct Axis {
  std::string_view name;
  int64_t Mesh::*size;
  Divides role;
  /// The less an axis talks, the further apart its ranks may be.
  int distance;
};

inline constexpr std::array<Axis, 4> meshAxes{{{"dp", &Mesh::dp, Divides::Batch, 2},
                                               {"fsdp", &Mesh::fsdp, Divides::BatchAndState, 1},
                                               {"tp", &Mesh::tp, Divides::Layers, 0},
                                               {"pp", &Mesh::pp, Divides::Depth, 3}}};

} // namespace acc
