// NCCL over Unix sockets. Nothing is buffered: a send ends only once its receive has begun, as
// NCCL's larger ones do.

#include "Fault.h"
#include "Gpu.h"
#include "Memory.h"
#include "Numbers.h"
#include "Real.h"
#include "Streams.h"
#include "acc/Support/Descriptor.h"

#include <nccl.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <iostream>
#include <map>
#include <numeric>
#include <optional>
#include <random>
#include <ranges>
#include <set>
#include <sys/socket.h>
#include <sys/un.h>
#include <thread>

using namespace acc::emulator;
using acc::Descriptor;

/// For each peer, which of the captures that they have shared a call belongs to; 0 for none.
using Captures = std::vector<int64_t>;

struct ncclComm {
  int rank;
  std::vector<Descriptor> peers;
  /// Decides the order of the sums in a switch, alike on all ranks. Unset if there are none.
  std::optional<std::mt19937_64> switchOrder;
  void *buffers = nullptr;
  std::atomic<bool> lostPeer = false;
  std::map<int, std::set<int64_t>> capturesWith;

  int size() const { return static_cast<int>(peers.size()); }

  /// For a call that is being enqueued, with one peer or with all.
  Captures captures(std::optional<int> only = std::nullopt) {
    Captures numbers(size());
    for (int peer = 0; peer < size() && currentCapture() != 0; ++peer)
      if (only.value_or(peer) == peer) {
        capturesWith[peer].insert(currentCapture());
        numbers[peer] = std::ssize(capturesWith[peer]);
      }
    return numbers;
  }

  void write(const Descriptor &peer, const void *data, size_t bytes) {
    if (bytes > 0 && send(peer.get(), data, bytes, MSG_NOSIGNAL) != static_cast<ssize_t>(bytes))
      lostPeer = true;
  }

  void read(const Descriptor &peer, void *data, size_t bytes) {
    if (bytes > 0 && recv(peer.get(), data, bytes, MSG_WAITALL) != static_cast<ssize_t>(bytes))
      lostPeer = true;
  }

  /// Waits for the peer to reach the same call.
  void meet(int peer, const std::string &call, const std::string &expected,
            const Captures &captures) {
    std::array<char, 64> mine{};
    std::array<char, 64> theirs{};
    call.copy(mine.data(), mine.size() - 1);
    write(peers[peer], mine.data(), mine.size());
    read(peers[peer], theirs.data(), theirs.size());
    require(lostPeer || theirs.data() == expected, "NCCL would hang: rank ", rank, " is at ", call,
            ", and rank ", peer, " at ", theirs.data());
    int64_t capture = 0;
    write(peers[peer], &captures[peer], sizeof capture);
    read(peers[peer], &capture, sizeof capture);
    require(lostPeer || capture == captures[peer], "ranks ", rank, " and ", peer,
            " launch graphs of different captures");
  }

  /// Every rank's bytes, in order.
  std::vector<std::byte> gather(const std::string &call, const std::byte *mine, size_t bytes,
                                const Captures &captures) {
    std::vector<std::byte> all(size() * bytes);
    std::copy_n(mine, bytes, all.data() + rank * bytes);
    for (int peer = 0; peer < size(); ++peer) {
      if (peer == rank)
        continue;
      meet(peer, call, call, captures);
      if (rank < peer)
        write(peers[peer], mine, bytes);
      read(peers[peer], all.data() + peer * bytes, bytes);
      if (rank > peer)
        write(peers[peer], mine, bytes);
    }
    return all;
  }
};

namespace {

size_t bytesOf(ncclDataType_t type) {
  return type == ncclUint8                             ? 1
         : type == ncclFloat16 || type == ncclBfloat16 ? 2
         : type == ncclInt64 || type == ncclFloat64    ? 8
                                                       : 4;
}

template <typename Number>
Number combine(ncclRedOp_t reduction, Number x, Number y) {
  return reduction == ncclSum    ? x + y
         : reduction == ncclProd ? x * y
         : reduction == ncclMax  ? std::max(x, y)
                                 : std::min(x, y);
}

template <typename Number>
void reduceAs(ncclRedOp_t reduction, std::byte *total, const std::byte *part, size_t count) {
  for (size_t index = 0; index < count; ++index) {
    Number &into = reinterpret_cast<Number *>(total)[index];
    into = combine(reduction, into, reinterpret_cast<const Number *>(part)[index]);
  }
}

/// Rounds after each rank's part, as a ring does.
void reduce(ncclDataType_t type, ncclRedOp_t reduction, std::byte *total, const std::byte *part,
            size_t count) {
  switch (type) {
  case ncclUint8:
    return reduceAs<uint8_t>(reduction, total, part, count);
  case ncclInt32:
    return reduceAs<int32_t>(reduction, total, part, count);
  case ncclInt64:
    return reduceAs<int64_t>(reduction, total, part, count);
  case ncclFloat32:
    return reduceAs<float>(reduction, total, part, count);
  case ncclFloat64:
    return reduceAs<double>(reduction, total, part, count);
  default:
    Format format = type == ncclFloat16 ? Format::F16 : Format::BF16;
    for (int64_t index = 0; index < static_cast<int64_t>(count); ++index)
      store(format, total, index,
            combine(reduction, load(format, total, index), load(format, part, index)));
  }
}

/// Buffers may overlap only as NCCL's in-place forms do, with the part at `offset` in the whole.
void checkInPlace(const std::byte *part, size_t partBytes, const std::byte *whole,
                  size_t wholeBytes, size_t offset) {
  require(part == whole + offset || part + partBytes <= whole || whole + wholeBytes <= part,
          "a collective's buffers overlap");
}

/// Sums `parts` runs of `count` elements, and keeps this rank's run, or the only one.
ncclResult_t enqueueReduction(const void *from, void *to, size_t count, int parts,
                              ncclDataType_t type, ncclRedOp_t reduction, ncclComm_t group,
                              cudaStream_t stream) {
  enqueue(stream, [=, captures = group->captures()] {
    size_t bytes = count * bytesOf(type);
    size_t offset = group->rank % parts * bytes;
    const std::byte *mine = resolve(from, parts * bytes, bytesOf(type));
    std::byte *total = resolve(to, bytes, bytesOf(type));
    checkInPlace(total, bytes, mine, parts * bytes, offset);
    std::vector<std::byte> all = group->gather(
        acc::text("reduction ", reduction, " of ", parts, " x ", count, " of type ", type), mine,
        parts * bytes, captures);
    std::vector<int> order(group->size() - (isBroken("collective") ? 1 : 0));
    std::iota(order.begin(), order.end(), 0);
    if (group->switchOrder)
      std::ranges::shuffle(order, *group->switchOrder);
    auto partOf = [&](int peer) { return all.data() + peer * parts * bytes + offset; };
    std::copy_n(partOf(order[0]), bytes, total);
    for (int peer : std::span(order).subspan(1))
      reduce(type, reduction, total, partOf(peer), count);
  });
  return ncclSuccess;
}

/// A send, or without `from` a receive.
struct Transfer {
  const void *from;
  void *to;
  size_t bytes;
  int peer;
  ncclComm_t comm;
  cudaStream_t stream;
};

/// Set between the start and the end of a group.
thread_local std::optional<std::vector<Transfer>> grouped;

void start(const Transfer &transfer) {
  if (grouped)
    return grouped->push_back(transfer);
  enqueue(transfer.stream, [transfer, captures = transfer.comm->captures(transfer.peer)] {
    auto [from, to, bytes, peer, comm, stream] = transfer;
    std::string sending = acc::text("sending ", bytes), receiving = acc::text("receiving ", bytes);
    comm->meet(peer, from ? sending : receiving, from ? receiving : sending, captures);
    if (from)
      comm->write(comm->peers[peer], resolve(from, bytes), bytes);
    else
      comm->read(comm->peers[peer], resolve(to, bytes), bytes);
  });
}

struct Address {
  /// A file, since ranks may be in different network namespaces.
  Address(const ncclUniqueId &group, int rank) {
    acc::text(group.internal, '-', rank).copy(name.sun_path, sizeof name.sun_path - 1);
  }
  const sockaddr *get() const { return reinterpret_cast<const sockaddr *>(&name); }

  sockaddr_un name{AF_UNIX};
};

Descriptor openSocket() { return Descriptor(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)); }

std::string variable(const char *name) {
  const char *value = std::getenv(name);
  return value ? value : "";
}

/// Whether all ranks are on one host.
bool checkGpus(ncclComm &group) {
  using Seat = std::pair<size_t, int64_t>;
  Seat mine{std::hash<std::string>()(variable("NCCL_HOSTID")), currentGpu()};
  std::vector<std::byte> all =
      group.gather("joining", reinterpret_cast<std::byte *>(&mine), sizeof mine, group.captures());
  std::span seats(reinterpret_cast<Seat *>(all.data()), group.size());
  require(std::ranges::count(seats, mine) == 1, "two NCCL ranks of one host share a GPU");
  int64_t neighbours = std::ranges::count(seats, mine.first, &Seat::first);
  require(neighbours == 1 || !isWalledOff() || variable("NCCL_P2P_DISABLE") == "1",
          "NCCL maps the memory of a GPU that a cgroup hides");
  if (variable("NCCL_DEBUG") == "INFO")
    std::cerr << acc::text("NCCL INFO via ",
                           neighbours > 1 ? variable("NCCL_P2P_DISABLE") == "1" ? "SHM" : "P2P"
                           : variable("NCCL_IB_DISABLE") == "1" ? "NET/Socket"
                                                                : "NET/IB",
                           '\n');
  return neighbours == group.size();
}

} // namespace

ncclResult_t ncclGetVersion(int *version) {
  ACC_REAL(ncclGetVersion)(version);
  *version = static_cast<int>(setting("ACC_EMULATED_NCCL", *version));
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId) {
  *uniqueId = {};
  acc::text("/tmp/acc-emulator-", getpid(), '-', std::random_device()())
      .copy(uniqueId->internal, sizeof uniqueId->internal - 1);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank) {
  auto *group = *comm = new ncclComm{rank, std::vector<Descriptor>(nranks)};
  Descriptor listener = openSocket();
  require(bind(listener.get(), Address(commId, rank).get(), sizeof(sockaddr_un)) == 0 &&
              listen(listener.get(), nranks) == 0,
          "NCCL's rank ", rank, " cannot listen: ", acc::systemError());
  for (int peer = 0; peer < rank; ++peer) {
    group->peers[peer] = openSocket();
    while (connect(group->peers[peer].get(), Address(commId, peer).get(), sizeof(sockaddr_un)) != 0)
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    group->write(group->peers[peer], &rank, sizeof rank);
  }
  for (int joined = rank + 1; joined < nranks; ++joined) {
    Descriptor link(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    int peer = joined;
    group->read(link, &peer, sizeof peer);
    group->peers[peer] = std::move(link);
  }
  unlink(Address(commId, rank).name.sun_path);
  if (checkGpus(*group) && variable("NCCL_NVLS_ENABLE") != "0")
    group->switchOrder.emplace(std::hash<std::string>()(commId.internal));
  constexpr size_t bufferBytes = 700'000'000;
  if (cudaMalloc(&group->buffers, bufferBytes) != cudaSuccess)
    return ncclUnhandledCudaError;
  return group->lostPeer ? ncclRemoteError : ncclSuccess;
}

// The communicator itself stays, since work that is under way still refers to it.
ncclResult_t ncclCommAbort(ncclComm_t comm) {
  for (const Descriptor &peer : comm->peers)
    shutdown(peer.get(), SHUT_RDWR);
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  cudaFree(comm->buffers);
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError) {
  *asyncError = comm->lostPeer ? ncclRemoteError : ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
  return enqueueReduction(sendbuff, recvbuff, count, 1, datatype, op, comm, stream);
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream) {
  return enqueueReduction(sendbuff, recvbuff, recvcount, comm->size(), datatype, op, comm, stream);
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream) {
  enqueue(stream, [=, bytes = sendcount * bytesOf(datatype), captures = comm->captures()] {
    const std::byte *mine = resolve(sendbuff, bytes);
    std::byte *all = resolve(recvbuff, comm->size() * bytes);
    checkInPlace(mine, bytes, all, comm->size() * bytes, comm->rank * bytes);
    std::ranges::copy(comm->gather(acc::text("gathering ", bytes, " bytes"), mine, bytes, captures),
                      all);
  });
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  grouped.emplace();
  return ncclSuccess;
}

// A group's transfers all proceed together. One after the other, this order cannot hang.
ncclResult_t ncclGroupEnd() {
  std::multimap<std::pair<int, bool>, Transfer> ordered;
  std::vector<Transfer> transfers = std::move(*std::exchange(grouped, std::nullopt));
  for (const Transfer &transfer : transfers)
    ordered.emplace(std::pair(transfer.peer,
                              (transfer.from != nullptr) == (transfer.peer < transfer.comm->rank)),
                    transfer);
  std::ranges::copy(std::views::values(ordered), transfers.begin());
  for (auto transfer = transfers.begin(); transfer != transfers.end(); ++transfer) {
    if (transfer->peer != transfer->comm->rank) {
      start(*transfer);
      continue;
    }
    Transfer sent = *transfer++;
    require(sent.from && transfer != transfers.end() && transfer->peer == sent.peer &&
                transfer->to && transfer->bytes == sent.bytes,
            "a rank's send to itself has no receive in its group");
    enqueue(sent.stream, [sent, to = transfer->to] {
      std::copy_n(resolve(sent.from, sent.bytes), sent.bytes, resolve(to, sent.bytes));
    });
  }
  return ncclSuccess;
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  start({sendbuff, nullptr, count * bytesOf(datatype), peer, comm, stream});
  return ncclSuccess;
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  start({nullptr, recvbuff, count * bytesOf(datatype), peer, comm, stream});
  return ncclSuccess;
}
