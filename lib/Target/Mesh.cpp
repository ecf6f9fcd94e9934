#include "acc/Target/Mesh.h"

#include "acc/Support/Error.h"
#include "acc/Support/Flags.h"
#include "acc/Support/Text.h"

#include <algorithm>

namespace acc {

Mesh Mesh::parse(const std::string &word) {
  Mesh mesh;
  std::vector<Axis> unset(meshAxes.begin(), meshAxes.end());
  std::istringstream parts(word + ',');
  for (std::string part; std::getline(parts, part, ',');) {
    std::erase(part, ' ');
    auto axis = std::ranges::find(unset, part.substr(0, part.find('=')), &Axis::name);
    if (axis == unset.end())
      throw InputError(text("expected axes such as dp=2,fsdp=2,tp=2, each of dp, fsdp, tp, pp, cp "
                            "and ep at most once, not '",
                            part, "'"));
    mesh.*axis->size = parseInteger(part.erase(0, axis->name.size() + 1), 1, mostDevices);
    if (mesh.devices() > mostDevices)
      throw InputError(text("that is more than ", mostDevices, " devices, which are the most"));
    unset.erase(axis);
  }
  return mesh;
}

static std::string spell(const Mesh &mesh, auto isListed) {
  std::vector<std::string> parts;
  for (const Axis &axis : meshAxes)
    if (mesh.*axis.size > 1 || isListed(axis))
      parts.push_back(text(axis.name, '=', mesh.*axis.size));
  return join(parts, ",");
}

std::string Mesh::str() const {
  return spell(*this, [](const Axis &axis) { return axis.role < Divides::Depth; });
}

std::string Mesh::brief() const {
  return spell(*this,
               [&](const Axis &axis) { return devices() == 1 && axis.role == Divides::Batch; });
}

std::string Mesh::strategy() const {
  if (fsdp > 1)
    return dp > 1 ? "hsdp" : "fsdp";
  if (dp > 1)
    return "ddp";
  return pp > 1 ? "pp" : tp > 1 ? "tp" : shards() > 1 ? "fsdp" : "ddp";
}

std::vector<program::MeshAxis> Mesh::layout() const {
  std::array ordered = meshAxes;
  std::ranges::sort(ordered, std::greater(), &Axis::distance);
  std::vector<program::MeshAxis> axes;
  for (const Axis &axis : ordered)
    if (this->*axis.size > 1)
      axes.push_back({std::string(axis.name), this->*axis.size});
  return axes;
}

std::vector<std::string> Mesh::axisNames() const {
  std::vector<std::string> names;
  for (const program::MeshAxis &axis : layout())
    names.push_back(axis.name);
  return names;
}

int64_t Mesh::devices() const {
  int64_t count = 1;
  for (const Axis &axis : meshAxes)
    count *= this->*axis.size;
  return count;
}

bool dividesBatch(std::string_view axis) {
  Divides role = std::ranges::find(meshAxes, axis, &Axis::name)->role;
  return role == Divides::Batch || role == Divides::BatchAndState || role == Divides::Experts;
}

int64_t Mesh::dataRanks() const {
  int64_t count = 1;
  for (const Axis &axis : meshAxes)
    if (dividesBatch(axis.name))
      count *= this->*axis.size;
  return count;
}

} // namespace acc
