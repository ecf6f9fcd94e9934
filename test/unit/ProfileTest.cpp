#include "observe/Profile.h"
#include "ToyJob.h"

#include <nlohmann/json.hpp>

namespace acc::test {
namespace {

using namespace program;
using namespace runtime;
using namespace std::chrono_literals;

TEST(Profile, GivesRatesWithoutTheFirstStep) {
  Function function{.instructions = {{Matmul{}, "layer", 4'000'000, 30'000'000}}};
  Profile profile(/*timesEveryCall=*/true);
  for (auto time : {900ms, 1ms, 3ms}) {
    TimedInstruction timed{function.instructions.data(), {}, Moment(time)};
    profile.add({&function, {}, Moment(2 * time), {timed, timed}});
  }
  EXPECT_THAT(profile.report(function), HasSubstr("steps 2 to 3: 4.000 ms a step"));
  EXPECT_THAT(profile.report(function),
              HasSubstr("4.000         2       2.0      15.0  matmul layer"));
}

TEST(Profile, KeepsLittleOfALongRun) {
  Function function;
  for (bool timesEveryCall : {false, true}) {
    Profile profile(timesEveryCall);
    for (int step = 0; step < 1000; ++step)
      if (profile.admit(function))
        profile.add({&function});
    EXPECT_THAT(profile.keptCalls(), testing::SizeIs(10));
    EXPECT_THAT(profile.report(function), HasSubstr(timesEveryCall ? "to 1000:" : "to 10:"));
  }
}

using Profiling = ToyJob;

TEST_F(Profiling, TracesEveryRankAndChangesNothing) {
  Program program = toyProgram(3);
  program.train->instructions[1].source = "odd \"name\" \xff";
  compile(program);
  ASSERT_EQ(run("acc-launch train --data data --steps 30 --out plain").status, 0);
  Outcome outcome = run("acc-launch train --data data --steps 30 --eval-data data --profile");
  ASSERT_EQ(outcome.status, 0) << outcome.output;
  EXPECT_THAT(outcome.output, HasSubstr("matmul NN batch=1 m=1 n=1 k=8"));
  EXPECT_EQ(logged("loss"), logged("loss", "plain"));

  nlohmann::json trace = nlohmann::json::parse(folder.read("train-out/trace.json"));
  std::map<int64_t, std::string> ranks;
  std::map<int64_t, std::string> lanes;
  std::map<int64_t, double> ends;
  std::map<std::string, int> counts;
  for (const nlohmann::json &event : trace.at("traceEvents")) {
    std::string name = event.at("name");
    if (event.at("ph") == "M") {
      (name == "process_name" ? ranks[event.at("pid")] : lanes[event.at("tid")]) =
          event.at("args").at("name");
      continue;
    }
    double start = event.at("ts");
    EXPECT_GE(start, std::exchange(ends[event.at("tid")], start + event.at("dur").get<double>()));
    ++counts[text(ranks.at(event.at("pid")), '/', lanes.at(event.at("tid")), '/', name)];
  }
  for (std::string rank : {"rank 0", "rank 1", "rank 2"}) {
    EXPECT_EQ(counts[rank + "/compute/sum"], 12);
    EXPECT_EQ(counts[rank + "/communication/odd \"name\" \uFFFD"], 10);
    EXPECT_EQ(counts[rank + "/steps/train 10"], 1);
    EXPECT_EQ(counts[rank + "/steps/evaluate 2"], 1);
  }
}

TEST_F(Profiling, RefusesATraceThatCannotBeWrittenBeforeTraining) {
  folder.write("train-out/trace.json/file", "");
  Outcome outcome = run("acc-launch train --data data --profile");
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.output, HasSubstr("trace.json: it is a folder"));
}

} // namespace
} // namespace acc::test
