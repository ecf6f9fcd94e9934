#include "Collectives.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"
#include "device/Mesh.h"

#include <exception>

namespace acc::runtime::cuda {
namespace {

using program::CollectiveKind;
using program::DType;
using program::Reduction;

std::string explain(ncclResult_t status) {
  std::string_view detail = ncclGetLastError(nullptr);
  return text(ncclGetErrorString(status), detail.empty() ? "" : ": ", detail);
}

void check(ncclResult_t status, std::string_view activity) {
  if (status != ncclSuccess)
    throw RunError(text("NCCL failed while ", activity, ": ", explain(status)));
}

ncclDataType_t toNccl(DType type) {
  switch (type) {
  case DType::Bool:
  case DType::F8E4M3: // Only ever moved.
  case DType::F8E5M2:
    return ncclUint8;
  case DType::I32:
    return ncclInt32;
  case DType::I64:
    return ncclInt64;
  case DType::F16:
    return ncclFloat16;
  case DType::BF16:
    return ncclBfloat16;
  case DType::F32:
    return ncclFloat32;
  case DType::F64:
    return ncclFloat64;
  }
  throw RunError("the program has a collective of an unknown type");
}

ncclRedOp_t toNccl(Reduction reduction) {
  switch (reduction) {
  case Reduction::Sum:
    return ncclSum;
  case Reduction::Max:
    return ncclMax;
  case Reduction::Min:
    return ncclMin;
  case Reduction::Product:
    return ncclProd;
  }
  throw RunError("the program has a collective with an unknown reduction");
}

/// The first rank of each group along the axis makes up the group's identity, and publishes it.
ncclComm_t join(std::span<const program::MeshAxis> mesh, int64_t axis, int64_t rank, Store &store) {
  std::string activity = text("connecting the ranks of axis ", mesh[axis].name);
  int64_t first = axisGroup(mesh, axis, rank).front();
  std::string key = text("nccl/", axis, '/', first);
  ncclUniqueId identity{};
  if (rank == first) {
    check(ncclGetUniqueId(&identity), activity);
    store.set(key, std::string(identity.internal, sizeof identity.internal));
  } else {
    store.get(key).copy(identity.internal, sizeof identity.internal);
  }
  ncclComm_t communicator = nullptr;
  check(ncclCommInitRank(&communicator, mesh[axis].size, identity, axisPosition(mesh, axis, rank)),
        activity);
  return communicator;
}

} // namespace

Collectives::Collectives(std::span<const program::MeshAxis> mesh, const Placement &placement,
                         Store *store, cudaStream_t computeStream)
    : axes(mesh.begin(), mesh.end()), computeStream(computeStream), communicators(mesh.size()) {
  for (size_t axis = 0; axis < mesh.size(); ++axis)
    if (mesh[axis].size > 1)
      communicators[axis].reset(join(mesh, axis, placement.rank, *store));
}

void Collectives::leave(ncclComm_t communicator) {
  // An orderly end delivers what is still in transit, but waits for peers that may never come.
  if (std::uncaught_exceptions() > 0)
    ncclCommAbort(communicator);
  else
    ncclCommDestroy(communicator);
}

cudaStream_t Collectives::catchUp(const program::Collective &collective) {
  constexpr std::string_view activity = "ordering a collective";
  check(cudaEventRecord(operandsReady.get(), computeStream), activity);
  check(cudaStreamWaitEvent(streamOf(collective), operandsReady.get()), activity);
  return streamOf(collective);
}

void Collectives::enqueue(const program::Collective &collective, std::byte *arena) {
  transfer(collective, arena);
  Event &event = done[collective.id];
  if (!event)
    event = createEvent();
  check(cudaEventRecord(event.get(), streamOf(collective)), "ordering a collective");
}

void Collectives::enqueue(const program::Await &await) {
  check(cudaStreamWaitEvent(computeStream, done.at(await.id).get()), "awaiting a collective");
}

void Collectives::enqueueAndAwait(const program::Collective &collective, std::byte *arena) {
  catchUp(collective);
  enqueue(collective, arena);
  enqueue(program::Await{collective.id});
}

void Collectives::transfer(const program::Collective &collective, std::byte *arena) const {
  const std::byte *from = arena + collective.from;
  std::byte *to = arena + collective.to;
  size_t count = collective.count;
  cudaStream_t stream = streamOf(collective);
  ncclComm_t group = communicators[collective.axis].get();
  if (!group) { // Among one rank, every collective is a copy.
    if (from != to)
      check(cudaMemcpyAsync(to, from, count * program::byteSize(collective.type),
                            cudaMemcpyDeviceToDevice, stream),
            "copying");
    return;
  }

  ncclDataType_t type = toNccl(collective.type);
  ncclRedOp_t reduction = toNccl(collective.reduction);
  switch (collective.kind) {
  case CollectiveKind::AllReduce:
    return check(ncclAllReduce(from, to, count, type, reduction, group, stream),
                 "starting an all-reduce");
  case CollectiveKind::AllGather:
    return check(ncclAllGather(from, to, count, type, group, stream), "starting an all-gather");
  case CollectiveKind::ReduceScatter:
    return check(ncclReduceScatter(from, to, count, type, reduction, group, stream),
                 "starting a reduce-scatter");
  case CollectiveKind::AllToAll: {
    constexpr std::string_view activity = "starting an all-to-all";
    auto peers = static_cast<int>(axes[collective.axis].size);
    size_t partBytes = count / peers * program::byteSize(collective.type);
    check(ncclGroupStart(), activity);
    for (int peer = 0; peer < peers; ++peer) {
      check(ncclSend(from + peer * partBytes, count / peers, type, peer, group, stream), activity);
      check(ncclRecv(to + peer * partBytes, count / peers, type, peer, group, stream), activity);
    }
    return check(ncclGroupEnd(), activity);
  }
  case CollectiveKind::Send:
    return check(ncclSend(from, count, type, static_cast<int>(collective.peer), group, stream),
                 "starting a send");
  case CollectiveKind::Receive:
    return check(ncclRecv(to, count, type, static_cast<int>(collective.peer), group, stream),
                 "starting a receive");
  }
}

std::optional<std::string> Collectives::failure() const {
  for (const auto &communicator : communicators) {
    ncclResult_t status = ncclSuccess;
    if (communicator)
      ncclCommGetAsyncError(communicator.get(), &status);
    if (status != ncclSuccess && status != ncclInProgress)
      return text("NCCL lost a peer: ", explain(status));
  }
  return std::nullopt;
}

} // namespace acc::runtime::cuda
