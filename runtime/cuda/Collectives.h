// Collectives through NCCL, on streams of their own.
#pragma once

#include "Resources.h"
#include "device/Device.h"

#include <nccl.h>

#include <map>
#include <optional>

namespace acc::runtime::cuda {

class Collectives {
public:
  /// Joins a communicator for each axis that has several ranks, and so waits for the peers.
  Collectives(std::span<const program::MeshAxis> mesh, const Placement &placement, Store *store,
              cudaStream_t computeStream);

  std::span<const program::MeshAxis> mesh() const { return axes; }

  /// Makes the collective's stream wait for the compute stream's work so far, and returns it.
  cudaStream_t catchUp(const program::Collective &collective);
  /// Follows `catchUp`.
  void enqueue(const program::Collective &collective, std::byte *arena);
  void enqueue(const program::Await &await);
  /// Runs it in the order of the compute stream.
  void enqueueAndAwait(const program::Collective &collective, std::byte *arena);

  /// What has gone wrong in the background, such as a peer's death. Any thread may ask.
  std::optional<std::string> failure() const;

private:
  cudaStream_t streamOf(const program::Collective &collective) const {
    return (collective.isTransfer() ? betweenStages : withinStage).get();
  }
  static void leave(ncclComm_t communicator);
  void transfer(const program::Collective &collective, std::byte *arena) const;

  std::vector<program::MeshAxis> axes;
  cudaStream_t computeStream;
  /// Urgent, so that a transfer overlaps the computation that is queued behind it.
  Stream withinStage = createStream(Priority::Urgent),
         betweenStages = createStream(Priority::Urgent);
  Event operandsReady = createEvent();
  /// By collective.
  std::map<int64_t, Event> done;
  /// By mesh axis; null for an axis of size 1.
  std::vector<Owned<ncclComm_t, leave>> communicators;
};

} // namespace acc::runtime::cuda
