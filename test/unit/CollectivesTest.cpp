#include "cpu/Collectives.h"
#include "ServedStore.h"
#include "ToyJob.h"
#include "device/Mesh.h"

#include <barrier>
#include <cmath>

namespace acc::test {
namespace {

using namespace program;
using namespace runtime;
using Mesh = std::vector<MeshAxis>;

/// The parameter says whether the ranks are on one machine, and so share memory.
class Collectives : public testing::TestWithParam<bool> {};
INSTANTIATE_TEST_SUITE_P(, Collectives, testing::Bool(),
                         [](const auto &info) { return info.param ? "SharedMemory" : "Tcp"; });

Placement placementOf(int64_t rank, int64_t ranks, std::chrono::seconds timeout) {
  return {.rank = rank,
          .ranks = ranks,
          .localRanks = Collectives::GetParam() ? ranks : 1,
          .timeout = timeout};
}

/// Runs `body` as each rank of the mesh, on threads.
void onEachRank(const Mesh &mesh, const std::function<void(int64_t, cpu::Collectives &)> &body,
                std::chrono::seconds timeout = std::chrono::minutes(1)) {
  int64_t ranks = Program{.mesh = mesh}.devices();
  ServedStore store;
  std::barrier finished(ranks);
  std::vector<std::jthread> threads(ranks);
  for (int64_t rank = 0; rank < ranks; ++rank)
    threads[rank] = std::jthread([&, rank] {
      StoreClient client = store.connect(rank);
      cpu::Collectives collectives(mesh, placementOf(rank, ranks, timeout), &client);
      body(rank, collectives);
      finished.arrive_and_wait();
    });
}

/// The members' random values, added in order of position.
std::vector<float> sumOver(const std::vector<int64_t> &group, int64_t count) {
  std::vector<float> sum(count);
  for (int64_t member : group) {
    std::vector<float> values = randomFloats(count, member);
    for (int64_t i = 0; i < count; ++i)
      sum[i] += values[i] / 3;
  }
  return sum;
}

void expectRight(const Mesh &mesh, int64_t axis, int64_t count) {
  onEachRank(mesh, [&](int64_t rank, cpu::Collectives &collectives) {
    std::vector<int64_t> group = axisGroup(mesh, axis, rank);
    int64_t total = count * std::ssize(group);
    std::vector<float> own = sumOver({rank}, total);
    std::vector<float> sum = sumOver(group, total);
    Arena arena;
    Offset from = arena.add(own);
    Offset to = arena.add(std::vector(total, NAN));
    auto run = [&](CollectiveKind kind, Offset target) {
      collectives.run({.kind = kind, .axis = axis, .count = count, .from = from, .to = target},
                      arena.data());
      return arena.read(target, kind == CollectiveKind::AllGather ? total : count);
    };
    auto part = [&](int64_t position) {
      return std::vector(sum.begin() + position * count, sum.begin() + (position + 1) * count);
    };

    std::vector<float> gathered;
    for (int64_t member : group)
      for (float value : sumOver({member}, count))
        gathered.push_back(value);
    EXPECT_TRUE(run(CollectiveKind::AllGather, to) == gathered);
    EXPECT_TRUE(run(CollectiveKind::ReduceScatter, to) == part(axisPosition(mesh, axis, rank)));
    EXPECT_TRUE(run(CollectiveKind::AllReduce, to) == part(0));
    EXPECT_TRUE(arena.read(from, total) == own);
    EXPECT_TRUE(run(CollectiveKind::AllReduce, from) == part(0));
  });
}

TEST_P(Collectives, GiveTheSameBitsOnEveryRank) {
  for (int64_t ranks : {1, 2, 3, 4})
    for (int64_t count : {0, 1, 257, 5003})
      expectRight({{"dp", ranks}}, 0, count);
}

TEST_P(Collectives, PassMoreThanTheirScratch) { expectRight({{"dp", 2}}, 0, 1'100'001); }

TEST_P(Collectives, KeepToTheirAxis) {
  for (int64_t axis : {0, 1})
    expectRight({{"dp", 2}, {"tp", 3}}, axis, 300);
}

TEST_P(Collectives, ReduceInEveryWay) {
  onEachRank({{"dp", 3}}, [](int64_t rank, cpu::Collectives &collectives) {
    auto reduce = [&]<typename T>(Reduction reduction, DType type, T value) {
      collectives.run({.reduction = reduction, .type = type, .count = 1},
                      reinterpret_cast<std::byte *>(&value));
      return value;
    };
    EXPECT_EQ(reduce(Reduction::Sum, DType::I64, rank << 40), 3L << 40);
    EXPECT_EQ(reduce(Reduction::Product, DType::I32, static_cast<int32_t>(rank - 4)), -24);
    EXPECT_EQ(reduce(Reduction::Min, DType::I64, 1 - rank), -1);
    EXPECT_EQ(reduce(Reduction::Max, DType::F32, static_cast<float>(rank % 2)), 1);
    EXPECT_TRUE(std::isnan(reduce(Reduction::Max, DType::F32, rank == 1 ? NAN : 0)));
  });
}

TEST_P(Collectives, NameTheRankThatNeverComes) {
  auto body = [](int64_t rank, cpu::Collectives &collectives) {
    std::array<std::byte, 4> arena{};
    if (rank == 0)
      EXPECT_THAT([&] { collectives.run({.count = 1}, arena.data()); },
                  testing::ThrowsMessage<RunError>(HasSubstr("waiting for rank 1")));
  };
  onEachRank({{"dp", 2}}, body, std::chrono::seconds(2));
}

TEST_P(Collectives, NameTheRankThatHasGone) {
  ServedStore store;
  std::barrier joined(2);
  auto runRank = [&](int64_t rank) {
    StoreClient client = store.connect(rank);
    cpu::Collectives collectives(Mesh{{"dp", 2}}, placementOf(rank, 2, std::chrono::minutes(1)),
                                 &client);
    joined.arrive_and_wait();
    std::array<std::byte, 4> arena{};
    if (rank == 0)
      EXPECT_THAT([&] { collectives.run({.count = 1}, arena.data()); },
                  testing::ThrowsMessage<RunError>(HasSubstr("lost the connection to rank 1")));
  };
  std::jthread other(runRank, 1);
  runRank(0);
}

using Transports = ToyJob;

TEST_F(Transports, SocketsStandInWhereMemoryCannotBeShared) {
  EXPECT_THAT(run("acc-launch train --data data --out shared").output, Not(HasSubstr("sockets")));
  Outcome outcome = run("/bin/sh -c 'ulimit -f 1000 && acc-launch train --data data'");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.output, HasSubstr("warning: the ranks use sockets"));
  EXPECT_EQ(logged("loss"), logged("loss", "shared"));
}

} // namespace
} // namespace acc::test
