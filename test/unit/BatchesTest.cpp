#include "Fixtures.h"
#include "train/Feed.h"

namespace acc::test {
namespace {

using namespace runtime;

std::vector<int64_t> rowsOf(const Batches &batches, int64_t firstStep, int64_t lastStep) {
  std::vector<int64_t> rows;
  for (int64_t step = firstStep; step <= lastStep; ++step)
    for (int64_t position = 0; position < batches.size(step); ++position)
      rows.push_back(batches.row(step, position));
  return rows;
}

TEST(Batches, UseEveryRowOnceAnEpoch) {
  for (int64_t rows : {1, 2, 9, 256, 257}) {
    Batches batches(rows, {.rows = 4}, {});
    EXPECT_THAT(rowsOf(batches, 1, batches.steps()),
                testing::UnorderedElementsAreArray(counting<int64_t>(rows)));
  }
}

TEST(Batches, AreOrderedBySeedAndEpochOnly) {
  Batches batches(40, {.rows = 4}, {.epochs = 2});
  EXPECT_NE(rowsOf(batches, 1, 10), rowsOf(batches, 11, 20));
  EXPECT_NE(rowsOf(batches, 1, 10), rowsOf(Batches(40, {.rows = 4}, {.seed = 1}), 1, 10));
  EXPECT_EQ(rowsOf(batches, 1, 10), rowsOf(Batches(40, {.rows = 8}, {}), 1, 5));
  EXPECT_EQ(rowsOf(Batches(40, {.rows = 4}, {.shuffle = false}), 1, 10), counting<int64_t>(40));
}

TEST(Batches, ShuffleEvenly) {
  std::vector<int> landings(25);
  for (uint64_t key = 0; key < 2000; ++key)
    for (int64_t index = 0; index < 5; ++index)
      ++landings[index * 5 + permute(index, 5, key)];
  EXPECT_THAT(landings, testing::Each(testing::AllOf(testing::Gt(320), testing::Lt(480))));
}

TEST(Batches, CountTheirSteps) {
  auto steps = [](const Options &options) { return Batches(9, {.rows = 4}, options).steps(); };
  EXPECT_EQ(steps({}), 3);
  EXPECT_EQ(steps({.dropLast = true}), 2);
  EXPECT_EQ(steps({.steps = 10}), 10);
  EXPECT_EQ(steps({.epochs = 2, .steps = 10}), 6);
  EXPECT_EQ(steps({.epochs = INT64_MAX, .steps = 10}), 10);
}

TEST(Batches, RefuseWhatCannotRun) {
  program::BatchLayout layout{.rows = 4, .whyNoShortBatch = "node 'sort' mixes rows"};
  EXPECT_THAT([&] { Batches(9, layout, {}); }, refuses("node 'sort' mixes rows; pass --drop-last"));
  EXPECT_EQ(Batches(9, layout, {.steps = 2}).steps(), 2);
  EXPECT_THAT([&] { Batches(3, layout, {.dropLast = true}); }, refuses("nothing to train on"));
}

TEST(Feed, GivesARankItsRowsOfEachMicroBatch) {
  // Two micro-batches of 3 rows, on two ranks with 2 slots each. The second step has 2 rows.
  program::Program program{.mesh = {{"dp", 2}}, .train = program::Function{.feed = {64, 48}}};
  program.train->batch = {6, 2, 3, 2, {{0, 0, 2}}};
  program.train->inputs = {{.name = "id", .type = program::DType::I64, .offset = 64}};
  program.train->scalars = {{"valid_rows", program::DType::I64, 96},
                            {"position.dp", program::DType::I64, 104}};
  Folder folder;
  folder.write("id.npy", npy("<i8", "(8,)", bytesOf(counting<int64_t>(8))));
  Options options{.shuffle = false};
  auto dataset = openDataset(folder / "", *program.train, {});
  Batches batches(8, program.train->batch, options);

  auto fed = [&](int64_t rank, int64_t step) {
    std::vector<int64_t> values(6);
    Feed(*program.train, *dataset, batches, options, program.mesh, rank)
        .fill(step, std::as_writable_bytes(std::span(values)));
    return values;
  };
  EXPECT_THAT(fed(0, 1), ElementsAre(0, 1, 3, 4, 6, 0));
  EXPECT_THAT(fed(1, 1), ElementsAre(2, 2, 5, 5, 6, 1));
  EXPECT_THAT(fed(0, 2), ElementsAre(6, 7, 7, 7, 2, 0));
  EXPECT_THAT(fed(1, 2), ElementsAre(6, 6, 6, 6, 2, 1));
}

} // namespace
} // namespace acc::test
