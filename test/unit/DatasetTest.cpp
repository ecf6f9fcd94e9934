#include "data/Dataset.h"
#include "Fixtures.h"

#include <set>

namespace acc::test {
namespace {

using namespace runtime;
using program::DType;

class Data : public testing::Test {
protected:
  Data() {
    function.inputs = {
        {"input_ids", DType::I64, {3}, {"length"}, "", {{0, 10, {}, "table wte"}}},
        {"attention_mask", DType::I64, {3}, {"length"}},
        {"labels", DType::I64, {3}, {"length"}, "input_ids", {{0, 10, -100, "the classes"}}}};
    set("input_ids", "(2, 3)", {0, 1, 2, 3, 4, 5});
    set("attention_mask", "(2, 3)", {1, 1, 1, 1, 1, 0});
  }

  void set(const std::string &name, const std::string &shape, const std::vector<int16_t> &values) {
    folder.write(name + ".npy", npy("<i2", shape, bytesOf(values)));
  }

  std::unique_ptr<Dataset> open(const std::string &source) {
    std::unique_ptr<Dataset> dataset = openDataset(source, function, {loss});
    dataset->check(function.inputs);
    return dataset;
  }

  auto opening(const std::string &name = "") {
    return [this, name] { open(folder / name); };
  }

  std::vector<int64_t> row(const Dataset &dataset, int input, int64_t index) {
    std::vector<int64_t> values(3);
    dataset.readRow(function.inputs[input], index, reinterpret_cast<std::byte *>(values.data()));
    return values;
  }

  Folder folder;
  program::Function function;
  std::string loss;
};

TEST_F(Data, FallsBackOnlyWhenTheArrayIsAbsent) {
  EXPECT_THAT(row(*open(folder / ""), 2, 1), ElementsAre(3, 4, -100)); // The last is padding.
  set("labels", "(2, 3)", {0, 0, 0, 9, 9, -100});
  EXPECT_THAT(row(*open(folder / ""), 2, 1), ElementsAre(9, 9, -100));
}

TEST_F(Data, GivesTheSizesOfNamedDimensions) {
  set("input_ids", "(3, 2)", {0, 1, 2, 3, 4, 5});
  set("attention_mask", "(3, 2)", {1, 1, 1, 1, 1, 1});
  EXPECT_EQ(openDataset(folder / "", function, {loss})->dims(), (Dims{{"length", 2}}));
  EXPECT_EQ(compiledDims(function.inputs), (Dims{{"length", 3}}));
}

TEST_F(Data, NamesAMissingArray) {
  function.inputs[1].name = "mask";
  EXPECT_THAT(opening(),
              refuses("no array 'mask' (int64 [rows, length]); it holds attention_mask"));
}

TEST_F(Data, NamesAMisshapenArray) {
  set("attention_mask", "(2,)", {1, 1});
  EXPECT_THAT(opening(),
              refuses("is int16 [2], but the input 'attention_mask' needs int64 [rows, length]"));
  set("attention_mask", "(1, 3)", {1, 1, 1});
  EXPECT_THAT(opening(), refuses("has 1 rows, but array 'input_ids'"));
  set("attention_mask", "(2, 1)", {1, 1});
  EXPECT_THAT(opening(), refuses("gives the dimension 'length' the size 1"));
  function.inputs[1].dimNames = {""};
  EXPECT_THAT(opening(), refuses("needs int64 [rows, 3]"));
}

TEST_F(Data, TakesFloatsForIntegersOnlyIfTheyAreWhole) {
  folder.write("input_ids.npy", npy("<f4", "(2, 3)", bytesOf(counting<float>(6))));
  EXPECT_THAT(row(*open(folder / ""), 0, 1), ElementsAre(3, 4, 5));
  folder.write("input_ids.npy", npy("<f4", "(2, 3)", bytesOf<float>({0, 1, 2, 3, 4.5, 5})));
  EXPECT_THAT(opening(), refuses("holds 4.5 in row 1, which does not fit the input's type, int64"));
}

TEST_F(Data, NeedsNoNameForAModelWithOneInput) {
  loss = "causal-lm";
  EXPECT_THAT(opening("attention_mask.npy"), refuses("no array 'input_ids'"));
  function.inputs.erase(function.inputs.begin() + 1);
  EXPECT_THAT(row(*open(folder / "attention_mask.npy"), 1, 1), ElementsAre(1, 1, 0));
}

TEST_F(Data, WithoutABatchIsOneRow) {
  function.batch.whyNoBatch = "an input has rank 0";
  function.inputs = {
      {"three", DType::I64, {3}}, {"scalar", DType::I64}, {"none", DType::I64, {0, 2}}};
  set("three", "(3,)", {7, 8, 9});
  set("scalar", "()", {4});
  set("none", "(0, 2)", {});
  auto dataset = open(folder / "");
  EXPECT_EQ(dataset->rows(), 1);
  EXPECT_THAT(row(*dataset, 0, 0), ElementsAre(7, 8, 9));
  EXPECT_THAT(row(*dataset, 1, 0), ElementsAre(4, 0, 0));
  EXPECT_THAT(row(*dataset, 2, 0), ElementsAre(0, 0, 0));
  set("three", "(1, 3)", {7, 8, 9});
  EXPECT_THAT(opening(), refuses("needs int64 [3]"));
}

TEST_F(Data, OfBareTokensNeedsALossThatShiftsThem) {
  folder.write("tokens.bin", bytesOf(counting<uint16_t>(8)));
  loss = "cross-entropy";
  EXPECT_THAT(opening("tokens.bin"), refuses("compile with --loss causal-lm"));
}

TEST_F(Data, NamesAnIndexOutsideItsTable) {
  set("input_ids", "(2, 3)", {0, 1, 2, 3, 10, 5});
  EXPECT_THAT(opening(), refuses("holds 10 in row 1, outside table wte: expected 0 to 9"));
  set("input_ids", "(2, 3)", {-100, 1, 2, 3, 4, 5});
  EXPECT_THAT(opening(), refuses("holds -100 in row 0"));
}

TEST_F(Data, CutsAFlatFileOfTokensIntoRows) {
  auto dataset = open(folder.write("tokens.bin", bytesOf(counting<uint16_t>(8))));
  EXPECT_EQ(dataset->rows(), 2);
  EXPECT_THAT(row(*dataset, 0, 1), ElementsAre(3, 4, 5));
  EXPECT_THAT(row(*dataset, 1, 1), ElementsAre(1, 1, 1));
  EXPECT_THAT(row(*dataset, 2, 1), ElementsAre(3, 4, 5));
  folder.write("short.bin", "abcd");
  EXPECT_THAT(opening("short.bin"), refuses("holds 2 tokens, fewer than one row of 3"));
  folder.write("odd.bin", "abcdefg");
  EXPECT_THAT(opening("odd.bin"), refuses("odd length"));
}

TEST_F(Data, OfAHugeFileIsCheckedAsItIsRead) {
  std::string path = folder.write("huge.bin", bytesOf<uint16_t>({1, 2, 3, 4, 60000, 6}));
  std::filesystem::resize_file(path, 1 << 29);
  auto dataset = open(path);
  EXPECT_THAT(row(*dataset, 0, 0), ElementsAre(1, 2, 3));
  EXPECT_THAT([&] { row(*dataset, 0, 1); }, refuses("holds 60000 in row 1"));
}

TEST_F(Data, IsMadeUpWithinTheTables) {
  auto dataset = open("synthetic");
  std::set<int64_t> seen;
  for (int64_t index = 0; index < dataset->rows(); ++index)
    for (int64_t value : row(*dataset, 0, index))
      seen.insert(value);
  EXPECT_THAT(seen, testing::ElementsAreArray(counting<int64_t>(10)));
  EXPECT_THAT(row(*dataset, 1, 0), ElementsAre(1, 1, 1));
}

} // namespace
} // namespace acc::test
