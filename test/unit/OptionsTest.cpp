#include "train/Options.h"
#include "Fixtures.h"

namespace acc::test {
namespace {

using namespace runtime;

Options parse(const std::string &optimizer, std::vector<std::string> words) {
  words.insert(words.end(), {"--data", "synthetic"});
  return parseOptions(words, "train", optimizer);
}

TEST(Options, DefaultAsInTorchOptim) {
  EXPECT_EQ(parse("adamw", {}).weightDecay, 0.01);
  EXPECT_EQ(parse("adam", {}).weightDecay, 0);
  EXPECT_EQ(parse("sgd", {}).out, "train-out");
}

TEST(Options, TakeBetasAsOneWordOrTwo) {
  EXPECT_THAT(parse("adam", {"--betas", "0.8,0.9"}).betas, ElementsAre(0.8, 0.9));
  EXPECT_THAT(parse("adam", {"--betas", "0.8", ".9"}).betas, ElementsAre(0.8, 0.9));
  EXPECT_THAT([] { parse("adam", {"--betas", "0.8"}); }, refuses("expected two numbers"));
  EXPECT_THAT([] { parse("adam", {"--betas", "0.8,1"}); }, refuses("below 1"));
}

TEST(Options, RefuseWhatWouldHaveNoEffect) {
  EXPECT_THAT([] { parse("adamw", {"--momentum", "0.9"}); },
              refuses("--momentum: this program's optimizer is adamw"));
  EXPECT_THAT([] { parse("sgd", {"--eps", "1e-5"}); }, refuses("--eps: "));
  EXPECT_THAT([] { parse("sgd", {"stray"}); }, refuses("unexpected argument 'stray'"));
  EXPECT_THAT([] { parseOptions({}, "train", "sgd"); }, refuses("--data is required"));
}

TEST(Options, NeedSomethingToDo) {
  EXPECT_THAT([] { parse("sgd", {"--epochs", "0"}); }, refuses("--epochs 0 leaves nothing to do"));
  EXPECT_THAT([] { parse("sgd", {"--eval-every", "5"}); }, refuses("needs --eval-data"));
  EXPECT_THAT([] { parseInferenceOptions({}, "model"); }, refuses("needs --predict"));
}

TEST(Options, OfInferenceLeaveTrainingOut) {
  std::vector<std::string> words{"--predict", "out.npz"};
  EXPECT_FALSE(parseInferenceOptions(words, "model").trains());
  words.emplace_back("--lr=1");
  EXPECT_THAT([&] { parseInferenceOptions(words, "model"); },
              refuses("--lr: this program was compiled with --inference"));
}

TEST(Schedule, FollowsTransformers) {
  EXPECT_EQ(learningRate({.learningRate = 1, .schedule = "linear"}, 51, 100), 0.5);
  auto rates = [](const std::string &schedule) {
    std::vector<double> result;
    for (int64_t step = 1; step <= 5; ++step)
      result.push_back(
          learningRate({.learningRate = 12, .schedule = schedule, .warmupSteps = 2}, step, 5));
    return result;
  };
  auto are = [](const std::vector<double> &wanted) {
    return testing::Pointwise(testing::DoubleNear(1e-12), wanted);
  };
  EXPECT_THAT(rates("constant"), are({0, 6, 12, 12, 12}));
  EXPECT_THAT(rates("linear"), are({0, 6, 12, 8, 4}));
  EXPECT_THAT(rates("cosine"), are({0, 6, 12, 9, 3}));
}

} // namespace
} // namespace acc::test
