// Computes one of cuDNN's operation graphs, by the definition of each operation.
#pragma once

#include <cudnn.h>

#include <cstring>
#include <map>
#include <memory>
#include <vector>

namespace acc::emulator {

/// A copy of what the program has told one of cuDNN's descriptors.
struct Described {
  template <typename Value>
  std::vector<Value> list(cudnnBackendAttributeName_t name) const {
    auto found = values.find(name);
    std::vector<Value> result(found == values.end() ? 0 : found->second.size() / sizeof(Value));
    if (!result.empty())
      std::memcpy(static_cast<void *>(result.data()), found->second.data(), found->second.size());
    return result;
  }

  template <typename Value>
  Value get(cudnnBackendAttributeName_t name) const {
    return values.contains(name) ? list<Value>(name).at(0) : Value{};
  }

  /// Null if it has none.
  const Described *part(cudnnBackendAttributeName_t name) const {
    return parts.contains(name) ? parts.at(name).at(0).get() : nullptr;
  }

  cudnnBackendDescriptorType_t kind;
  std::map<cudnnBackendAttributeName_t, std::vector<std::byte>> values;
  std::map<cudnnBackendAttributeName_t, std::vector<std::shared_ptr<Described>>> parts;
  /// For heuristics, engines and plans, the graph that they are for.
  std::shared_ptr<Described> graph;
};

/// Where a tensor is, by its UID: on the device, or else the value of a host's scalar.
struct Binding {
  void *address = nullptr;
  float scalar = 0;
};

/// Stops at what cuDNN plans without complaint, and cannot run.
void checkGraph(const Described &graph, const std::map<int64_t, Binding> &bindings);

void computeGraph(const Described &graph, const std::map<int64_t, Binding> &bindings);

} // namespace acc::emulator
