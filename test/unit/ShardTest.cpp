#include "state/Shard.h"
#include "Fixtures.h"
#include "device/Mesh.h"

namespace acc::test {
namespace {

using namespace runtime;
using Splits = std::vector<program::Split>;

const std::vector<program::MeshAxis> mesh{{"dp", 2}, {"tp", 3}};

/// For each stored element, its index in the whole tensor, or -1 for padding.
std::vector<int64_t> contents(const Shard &shard, int64_t piece) {
  std::vector<int64_t> indices(program::elementCount(shard.local), -1);
  for (int64_t begin = 0; begin < std::ssize(indices); begin += piece)
    shard.forEachRun(begin, std::min(begin + piece, std::ssize(indices)),
                     [&](const Shard::Run &run) {
                       for (int64_t i = 0; i < run.count; ++i)
                         indices.at(run.local + i) = run.whole + i;
                     });
  return indices;
}

TEST(Mesh, NumbersRanksRowMajor) {
  EXPECT_EQ(axisPosition(mesh, 0, 5), 1);
  EXPECT_EQ(axisPosition(mesh, 1, 5), 2);
  EXPECT_THAT(axisGroup(mesh, 0, 4), ElementsAre(1, 4));
  EXPECT_THAT(axisGroup(mesh, 1, 4), ElementsAre(3, 4, 5));
}

TEST(Shard, PadsWhatLiesPastTheEnd) {
  EXPECT_THAT(contents(Shard({2, 5}, Splits{{1, 1, 2}}, mesh, 1), 100), ElementsAre(2, 3, 7, 8));
  EXPECT_THAT(contents(Shard({2, 5}, Splits{{1, 1, 2}}, mesh, 2), 100), ElementsAre(4, -1, 9, -1));
  EXPECT_THAT(contents(Shard({1, 2}, Splits{{1, 0, 1}}, mesh, 2), 100), ElementsAre(-1, -1));
}

TEST(Shard, OwnersHoldEachElementOnce) {
  std::vector<std::pair<program::Shape, Splits>> cases{{{}, {}},
                                                       {{5, 3}, {}},
                                                       {{5, 3}, {{0, 0, 3}}},
                                                       {{1, 3}, {{1, 0, 1}}},
                                                       {{5, 2, 7}, {{0, 0, 3}, {1, 2, 3}}},
                                                       {{2, 7, 2}, {{0, 1, 4}, {1, 1, 2}}},
                                                       {{3, 5}, {{1, 1, 8}}}};
  for (const auto &[shape, splits] : cases) {
    std::vector<int64_t> owned;
    for (int64_t rank = 0; rank < 6; ++rank) {
      Shard shard(shape, splits, mesh, rank);
      EXPECT_EQ(contents(shard, 5), contents(shard, 1000));
      for (int64_t index : contents(shard, 5))
        if (shard.owner && index >= 0)
          owned.push_back(index);
    }
    EXPECT_THAT(
        owned, testing::UnorderedElementsAreArray(counting<int64_t>(program::elementCount(shape))));
  }
}

} // namespace
} // namespace acc::test
