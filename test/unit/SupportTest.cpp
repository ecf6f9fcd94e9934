#include "Fixtures.h"
#include "acc/Support/Flags.h"

namespace acc::test {
namespace {

using Words = std::vector<std::string>;

class Flags : public testing::Test {
protected:
  Flags() {
    parser.add({{"-n", "--num_processes"}, "N", "how many", [&](const std::string &word) {
                  count = parseInteger(word, -5, 9);
                }});
    parser.add({{"--no-save"}, "", "keep nothing", [&](const std::string &) { save = false; }});
  }

  FlagParser parser{"tool [flags]", "Does things."};
  int64_t count = 0;
  bool save = true;
};

TEST_F(Flags, TakeEverySpelling) {
  for (const Words &words :
       {Words{"-n", "-3"}, {"--num-processes", "-3"}, {"--num_processes=-3"}}) {
    count = 0;
    EXPECT_THAT(parser.parse(words), ElementsAre());
    EXPECT_EQ(count, -3);
  }
}

TEST_F(Flags, MayStopAtTheFirstOtherWord) {
  Words words{"-n", "2", "train", "--no-save"};
  EXPECT_THAT(parser.parse(words, true), ElementsAre("train", "--no-save"));
  EXPECT_TRUE(save);
  EXPECT_THAT(parser.parse(words), ElementsAre("train"));
  EXPECT_FALSE(save);
}

TEST_F(Flags, NameWhatIsWrong) {
  auto parsing = [&](const Words &words) { return [this, words] { parser.parse(words); }; };
  EXPECT_THAT(parsing({"--no-sav"}), refuses("unknown flag '--no-sav'; did you mean '--no-save'?"));
  EXPECT_THAT(parsing({"-n"}), refuses("-n needs a value"));
  EXPECT_THAT(parsing({"-n", "--no-save"}), refuses("-n needs a value"));
  EXPECT_THAT(parsing({"--no-save=1"}), refuses("--no-save takes no value"));
  EXPECT_THAT(parsing({"-n", "10"}), refuses("-n: expected a whole number from -5 to 9, not '10'"));
}

TEST_F(Flags, AppearInTheHelp) {
  EXPECT_THAT(parser.help(), testing::ContainsRegex("-n, --num_processes N +how many"));
}

TEST(Values, AreReadWhollyOrRefused) {
  EXPECT_EQ(parseNumber("1e-3", 0, 1), 1e-3);
  for (const char *word : {"", "nan", "0.5x", "2"})
    EXPECT_THAT([&] { parseNumber(word, 0, 1); }, refuses("expected a number"));
  EXPECT_EQ(parseBytes("1.5GiB"), 3 << 29);
  EXPECT_EQ(parseBytes("500MB"), 500'000'000);
  for (const char *word : {"GiB", "-1", "3 parsecs", "1e30"})
    EXPECT_THAT([&] { parseBytes(word); }, refuses("expected a size"));
  EXPECT_THAT([] { parseChoice("fspd", {"ddp", "fsdp"}); }, refuses("did you mean 'fsdp'?"));
}

TEST(Text, FormatsSizesAndCommands) {
  EXPECT_EQ(formatBytes(1023), "1023 B");
  EXPECT_EQ(formatBytes(3 << 29), "1.50 GiB");
  EXPECT_EQ(shellCommand(Words{"a=/b", "it's here", ""}), R"(a=/b 'it'\''s here' '')");
}

TEST(AtomicFile, ChangesNothingUntilCommitted) {
  Folder folder;
  std::string path = folder.write("file", "old");
  AtomicFile(path).append("abandoned");
  EXPECT_EQ(folder.read("file"), "old");
  writeFile(path, "new");
  EXPECT_EQ(folder.read("file"), "new");
  EXPECT_THAT(folder.list(), ElementsAre("file"));
}

TEST(Files, AreNamedWhenTheyCannotBeUsed) {
  Folder folder;
  EXPECT_THAT([&] { folder.read("absent"); }, refuses("absent: No such file"));
  EXPECT_THAT([&] { folder.read("."); }, refuses("it is a folder"));
  EXPECT_THAT([&] { writeFile(folder / ".", ""); }, refuses("it is a folder"));
  EXPECT_THAT([&] { writeFile(folder / "absent/file", ""); }, refuses("absent/file: No such file"));
}

} // namespace
} // namespace acc::test
