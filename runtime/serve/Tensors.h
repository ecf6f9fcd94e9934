// A script's tensors: where each lies on each rank, and their way to and from there.
#pragma once

#include "acc/Program/Requests.h"
#include "serve/RemoteRank.h"
#include "state/Allocator.h"

#include <set>

namespace acc::runtime {

/// What allocates throws InputError if there is no room, and then changes nothing.
class Tensors {
public:
  /// The ranks outlive it.
  Tensors(std::span<RemoteRank> ranks, std::vector<program::MeshAxis> given);

  /// Keeps the start of a stage's arena and host memory for the functions.
  void keepForWork(int64_t stage, int64_t arenaBytes, int64_t hostBytes);

  /// Whether the tensor exists, and lies as the function wants.
  bool liesAs(request::Handle handle, const program::State &wanted) const;
  bool contains(request::Handle handle) const {
    return tensors.contains(handle) || lost.contains(handle);
  }
  program::DType typeOf(request::Handle handle) { return at(handle).state.type; }
  /// Any address, on a stage that holds none of it.
  program::Address addressOf(request::Handle handle, int64_t stage) const {
    return tensors.at(handle).addresses[stage].value_or(0);
  }

  /// It holds anything. A tensor that had the handle is freed.
  void create(request::Handle handle, const program::State &state);
  void free(request::Handle handle);

  /// These take and give all elements, in order.
  void write(request::Handle handle, std::string_view elements);
  std::string read(request::Handle handle);
  void clear(request::Handle handle);
  /// Each rank reads its own part, as it knows it from a slot of a function. False if one cannot.
  bool fill(const request::Write &request);
  /// Gives a tensor another layout or type.
  void reshard(request::Handle handle, const program::State &wanted);

  /// Has each rank keep its parts of all. Returns what `restore` needs, in another process.
  std::string save(int64_t snapshot);
  /// A rank that lacks the snapshot gets its parts from a replica. A tensor for which there is none
  /// is lost, and its use is an error.
  void restore(int64_t snapshot, std::string_view saved);

private:
  struct Tensor {
    program::State state;
    /// By stage.
    std::vector<std::optional<program::Address>> addresses;
  };

  int64_t bytesOn(int64_t stage, const program::State &state) const;
  void release(const Tensor &tensor);
  Tensor &at(request::Handle handle);
  /// Sends each rank the extents of its parts of all tensors, and returns why each has failed.
  std::vector<std::string> tellExtents(Command command);
  bool copyFromReplica(const Tensor &tensor, int64_t rank, std::span<const std::string> failures);
  void forEachShard(request::Handle handle, const auto &visit);

  std::span<RemoteRank> ranks;
  std::vector<program::MeshAxis> mesh;
  int64_t ranksOfStage;
  /// By stage.
  std::vector<std::map<program::Space, Allocator>> allocators;
  std::map<request::Handle, Tensor> tensors;
  std::set<request::Handle> lost;
};

} // namespace acc::runtime
