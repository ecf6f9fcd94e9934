#include "device/Choices.h"
#include "Fixtures.h"
#include "ServedStore.h"

#include <cstdlib>

namespace acc::test {
namespace {

using runtime::Choices;
using Times = std::vector<std::optional<double>>;

class Choosing : public testing::Test {
public:
  Choosing() { ::setenv("ACC_CACHE_DIR", (folder / "cache").c_str(), 1); }
  ~Choosing() override { ::unsetenv("ACC_CACHE_DIR"); }

protected:
  /// A run of one rank.
  size_t choose(const Times &times, const std::string &problem = "p",
                const std::string &hardware = "gpu") const {
    return Choices(hardware, 0, nullptr).choose("library 1", problem, names, [&](size_t candidate) {
      return times.at(candidate);
    });
  }

  Folder folder;
  std::vector<std::string> names{"a", "b", "c"};
};

TEST_F(Choosing, TakesTheFastestThatRuns) {
  EXPECT_EQ(choose({3, 1, 2}, "plain"), 1);
  EXPECT_EQ(choose({std::nullopt, 5, 2}, "one fails"), 2);
  EXPECT_EQ(choose({1, 0.999, 0.998}, "within noise"), 0);
}

TEST_F(Choosing, TimesOnceForEachProblemAndDevice) {
  EXPECT_EQ(choose({3, 1, 2}), 1);
  EXPECT_EQ(choose({}), 1);
  EXPECT_EQ(choose({3, 2, 1}, "q"), 2);
  EXPECT_EQ(choose({3, 2, 1}, "p", "another gpu"), 2);
  names = {"b", "c", "a"};
  EXPECT_EQ(choose({}), 0);
}

TEST_F(Choosing, ReplacesADamagedFile) {
  choose({3, 1, 2});
  std::string file = "cache/algorithms/" + folder.list("cache/algorithms").at(0);
  std::string whole = folder.read(file);
  std::string flipped = whole;
  flipped[whole.find("\nb\n") + 1] = 'a';
  for (const std::string &damaged : {std::string(), whole.substr(0, whole.size() - 3), flipped}) {
    folder.write(file, damaged);
    EXPECT_EQ(choose({3, 2, 1}), 2);
    EXPECT_EQ(choose({}), 2);
  }
  EXPECT_THAT(folder.list("cache/algorithms"), testing::SizeIs(1));
}

TEST_F(Choosing, AgreesWithAJobThatFinishedTimingFirst) {
  auto whileAnotherJobChooses = [&](size_t candidate) {
    EXPECT_EQ(choose({3, 2, 1}), 2);
    return static_cast<double>(candidate);
  };
  EXPECT_EQ(Choices("gpu", 0, nullptr).choose("library 1", "p", names, whileAnotherJobChooses), 2);
}

TEST_F(Choosing, KeepsToTheFirstWithoutACache) {
  folder.write("cache", "a file, so no folder can be made");
  testing::internal::CaptureStderr();
  EXPECT_EQ(choose({3, 1, 2}), 0);
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("set ACC_CACHE_DIR"));
}

TEST_F(Choosing, OtherRanksFollowRankZeroWhateverTheirVersion) {
  ServedStore store;
  std::jthread follower([&] {
    runtime::StoreClient client = store.connect(1);
    EXPECT_EQ(Choices("gpu", 1, &client).choose("library 2", "p", names, nullptr), 2);
  });
  runtime::StoreClient client = store.connect(0);
  auto time = [](size_t candidate) { return 9 - static_cast<double>(candidate); };
  EXPECT_EQ(Choices("gpu", 0, &client).choose("library 1", "p", names, time), 2);
  follower.join();
}

} // namespace
} // namespace acc::test
