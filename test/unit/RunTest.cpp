// A whole executable, run as a user runs it.
#include "ToyJob.h"
#include "data/Array.h"

#include <cmath>

namespace acc::test {
namespace {

namespace fs = std::filesystem;

/// The sums of 0 to 23, and of 24 to 47.
const auto lossesInOrder = ElementsAre(276, 852);

MATCHER_P2(exits, status, words, text("exits with ", status, " and says '", words, "' once")) {
  *result_listener << "it exits with " << arg.status << " and says: " << arg.output;
  size_t first = arg.output.find(words);
  return arg.status == status && first != std::string::npos && first == arg.output.rfind(words);
}

class Training : public ToyJob {
protected:
  std::string saved(const std::string &name) const {
    return std::string(
        runtime::openArrays(folder / "train-out/model.safetensors").at(name)().bytes.view());
  }

  runtime::Array predicted(const std::string &name) const {
    return runtime::openArrays(folder / "out.npz").at(name)();
  }

  /// Stands in for acc-compile: notes its arguments, and delivers `program`.
  void provideCompiler(const std::string &name, const program::Program &program) const {
    folder.write("specialised", program::serialize(program));
    std::string path = folder.write(name, R"(#!/bin/sh
      PATH=/usr/bin:/bin
      echo "$@" >>calls
      for output; do :; done
      mkdir -p "${output%/*}" && cp specialised "$output")");
    fs::permissions(path, fs::perms::owner_all);
  }
};

TEST_F(Training, LogsAndSavesTheSameOnAnyCountOfRanks) {
  for (int64_t ranks : {1, 2, 3, 4}) {
    compile(toyProgram(ranks));
    ASSERT_THAT(run("acc-launch train --data data --no-shuffle --lr 0.5 --schedule linear"),
                exits(0, "step 2/2"));
    EXPECT_THAT(logged("step"), ElementsAre(1, 2));
    EXPECT_THAT(logged("loss"), lossesInOrder);
    EXPECT_THAT(logged("lr"), ElementsAre(0.5, 0.25));
    EXPECT_THAT(logged("grad_norm"), ElementsAre(0.5, 0.25));
    EXPECT_THAT(logged("step_ms"), testing::SizeIs(2));
    EXPECT_THAT(folder.list("train-out"), ElementsAre("metrics.jsonl", "model.safetensors"));
    EXPECT_THAT(runtime::namesIn(runtime::openArrays(folder / "train-out/model.safetensors")),
                ElementsAre("columns", "count", "rows"));
    EXPECT_EQ(saved("rows"), bytesOf(counting<float>(35)));
    EXPECT_EQ(saved("columns"), bytesOf(randomFloats(35, 1)));
    EXPECT_EQ(saved("count"), bytesOf<int64_t>({42}));
  }
}

TEST_F(Training, NeedsTheLauncherOnlyForSeveralRanks) {
  EXPECT_THAT(run("./train --data data"),
              exits(2, text("acc-launch ", folder / "train", " --data data")));
  compile(toyProgram(1));
  EXPECT_THAT(run("./train --data synthetic --steps 3 --no-save --out a/b"), exits(0, "step 3/3"));
  EXPECT_THAT(folder.list("a/b"), ElementsAre("metrics.jsonl"));
}

TEST_F(Training, ReportsBadInputOnceAndWritesNothing) {
  EXPECT_THAT(run("acc-launch train --data data --epoch 2"), exits(2, "did you mean '--epochs'?"));
  EXPECT_THAT(run("acc-launch train --data absent.npz"), exits(2, "cannot read absent.npz"));
  EXPECT_THAT(run("acc-launch train --data data --out train/out"),
              exits(2, "cannot make the folder"));
  EXPECT_THAT(run("acc-launch data/x.npy"), exits(2, "not written by acc-compile"));
  EXPECT_THAT(run("acc-launch train --help"), exits(0, "usage:"));
  folder.write("data/id.npy", npy("<i4", "(24,)", bytesOf(std::vector(24, 50))));
  EXPECT_THAT(run("acc-launch train --data data"), exits(2, "holds 50 in row 0, outside table t"));
  EXPECT_FALSE(fs::exists(folder / "train-out"));
}

TEST_F(Training, StopsAtANanAndSavesNothing) {
  std::vector<float> values = counting<float>(48);
  values.back() = NAN;
  folder.write("data/x.npy", npy("<f4", "(24, 2)", bytesOf(values)));
  EXPECT_THAT(run("acc-launch train --data data --no-shuffle"),
              exits(1, "the loss is NaN at step 2"));
  EXPECT_THAT(logged("loss"), ElementsAre(276));
  EXPECT_THAT(folder.list("train-out"), ElementsAre("metrics.jsonl"));
}

TEST_F(Training, StopsAtAFault) {
  EXPECT_THAT(run("acc-launch train --data data --momentum 1"),
              exits(1, "at step 1, the toy broke"));
}

TEST_F(Training, KeepsTheOldModelWhenSavingFails) {
  // A limit of 512 bytes a file admits the log and the model's header, but not its tensors.
  program::Program program = toyProgram(3);
  program.state.back().saved = true;
  compile(program);
  folder.write("train-out/model.safetensors", "old");
  EXPECT_THAT(run(R"(/bin/sh -c "trap '' XFSZ; ulimit -f 1; acc-launch train --data data")"),
              exits(1, "File too large"));
  EXPECT_THAT(folder.list("train-out"), ElementsAre("metrics.jsonl", "model.safetensors"));
  EXPECT_EQ(folder.read("train-out/model.safetensors"), "old");
}

TEST_F(Training, TakesOtherWeights) {
  folder.write("other/rows.npy", npy("<f8", "(5, 7)", bytesOf(std::vector(35, 0.5))));
  EXPECT_THAT(run("acc-launch train --data data --weights other"),
              exits(0, "warning: other lacks columns, count"));
  EXPECT_EQ(saved("rows"), bytesOf(std::vector(35, 0.5F)));
  EXPECT_EQ(saved("columns"), bytesOf(randomFloats(35, 1)));

  EXPECT_THAT(run("acc-launch train --data data --weights data"),
              exits(2, "none of the model's tensors"));
  folder.write("other/rows.npy", npy("<f8", "(7, 5)", bytesOf(std::vector(35, 0.5))));
  EXPECT_THAT(run("acc-launch train --data data --weights other"),
              exits(2, "the model's is float32 [5, 7]"));

  compile(toyProgram(2), /*withWeights=*/false);
  EXPECT_THAT(run("acc-launch train --data data"),
              exits(2, "no initial value for rows, columns, count"));
  EXPECT_THAT(run("acc-launch train --data data --weights train-out/model.safetensors"),
              exits(0, "Saved"));
  EXPECT_EQ(saved("rows"), bytesOf(std::vector(35, 0.5F)));
}

TEST_F(Training, SpecialisesOnceForAnotherCountOfRanks) {
  provideCompiler("compiler", toyProgram(4));
  for (int attempt = 0; attempt < 2; ++attempt) {
    ASSERT_THAT(run("acc-launch -n 4 train --data data --no-shuffle"), exits(0, "Saved"));
    EXPECT_THAT(logged("loss"), lossesInOrder);
  }
  std::string cached = "cache/programs/" + folder.list("cache/programs").at(0);
  EXPECT_EQ(
      folder.read("calls"),
      text(folder / "train", " --specialise --devices 4 --dim width=2 -o ", folder / cached, '\n'));

  folder.write(cached, "damaged");
  EXPECT_THAT(run("acc-launch -n 4 train --data data"), exits(0, "Specialising"));
}

TEST_F(Training, SpecialisesForTheDataWithACompilerOnThePath) {
  provideCompiler("bin/acc-compile", toyProgram(3, 1));
  folder.write("data/x.npy", npy("<f4", "(24, 1)", bytesOf(counting<float>(24))));
  ASSERT_THAT(run("acc-launch train --data data --no-shuffle"),
              exits(0, "--devices 3 --dim width=1"));
  EXPECT_THAT(logged("loss"), ElementsAre(66, 210));
}

TEST_F(Training, RebuildsAnExecutableOfAnotherBuild) {
  compile(toyProgram(3, 1), /*withWeights=*/true, "another");
  provideCompiler("compiler", toyProgram(3));
  ASSERT_THAT(run("ACC_COMPILE=./compiler acc-launch train --data data --no-shuffle"),
              exits(0, "this build of acc"));
  EXPECT_THAT(logged("loss"), lossesInOrder);
  EXPECT_THAT(folder.read("calls"), testing::HasSubstr("train --specialise --rebuild -o "));
}

TEST_F(Training, PrintsTheCommandWhenItCannotSpecialise) {
  std::string command = text(folder / "train", " --specialise --devices 2 --dim width=2 -o ");
  EXPECT_THAT(run("acc-launch -n 2 train --data data"), exits(2, "acc-compile " + command));
  provideCompiler("compiler", toyProgram(2));
  EXPECT_THAT(run("ACC_COMPILE=/absent acc-launch -n 2 train --data data"), exits(2, command));
  EXPECT_THAT(run("ACC_COMPILE=/bin/false acc-launch -n 2 train --data data"),
              exits(2, "exited with status 1"));
}

TEST_F(Training, SavesAndTakesATiedTensorUnderEachName) {
  program::Program program = toyProgram(3);
  program.state[0].aliases = {"tied"};
  compile(program);
  folder.write("other/tied.npy", npy("<f4", "(5, 7)", bytesOf(std::vector(35, 0.5F))));
  ASSERT_THAT(run("acc-launch train --data data --weights other"), exits(0, "Saved"));
  EXPECT_EQ(saved("rows"), bytesOf(std::vector(35, 0.5F)));
  EXPECT_EQ(saved("tied"), saved("rows"));
  EXPECT_THAT(run("acc-launch train --data data --weights train-out/model.safetensors"),
              exits(0, "Saved"));
  folder.write("other/rows.npy", npy("<f4", "(5, 7)", bytesOf(counting<float>(35))));
  EXPECT_THAT(run("acc-launch train --data data --weights other"), exits(2, "the model ties them"));
}

TEST_F(Training, EvaluatesBetweenStepsAndAtTheEnd) {
  ASSERT_THAT(
      run("acc-launch train --data data --no-shuffle --steps 4 --eval-data data --eval-every 2"),
      exits(0, "eval_loss 1704 after step 4"));
  EXPECT_THAT(logged("step"), ElementsAre(1, 2, 2, 3, 4, 4));
  EXPECT_THAT(logged("loss"), ElementsAre(276, 852, 276, 852));

  ASSERT_THAT(run("acc-launch train --epochs 0 --eval-data data"), exits(0, "after step 0"));
  EXPECT_THAT(logged("eval_loss"), ElementsAre(1704, 1704, 1704));
}

TEST_F(Training, SpecialisesAgainForEvaluationData) {
  folder.write("narrow/x.npy", npy("<f4", "(24, 1)", bytesOf(counting<float>(24))));
  folder.write("narrow/id.npy", folder.read("data/id.npy"));
  provideCompiler("compiler", toyProgram(3, 1));
  ASSERT_THAT(run("acc-launch train --data data --no-shuffle --eval-data narrow --eval-every 1 "
                  "--predict out.npz"),
              exits(0, "Specialising"));
  EXPECT_THAT(logged("loss"), lossesInOrder);
  EXPECT_THAT(logged("eval_loss"), ElementsAre(420, 420));
  EXPECT_THAT(predicted("/echo").shape, ElementsAre(24, 1));
}

TEST_F(Training, PredictsEachRowOnceAndInOrder) {
  for (auto [ranks, rows] : {std::pair{1, 13}, {4, 10}, {3, 29}, {2, 0}}) {
    compile(toyProgram(ranks));
    std::string values = bytesOf(counting<float>(2 * rows));
    folder.write("rows.npy", npy("<f4", text('(', rows, ", 2)"), values));
    ASSERT_THAT(run("acc-launch train --steps 0 --data rows.npy --predict out.npz"),
                exits(0, "Wrote out.npz"));
    EXPECT_THAT(predicted("/echo").shape, ElementsAre(rows, 2));
    EXPECT_EQ(predicted("/echo").bytes.view(), values);
  }
  EXPECT_FALSE(fs::exists(folder / "train-out"));
}

TEST_F(Training, RefusesAPredictionThatItCouldNotWrite) {
  EXPECT_THAT(run("acc-launch train --data data --predict train/out.npz"),
              exits(2, "cannot write train/out.npz"));
  program::Program program = toyProgram(1);
  program.predict->outputs[0].perRow = false;
  compile(program);
  EXPECT_THAT(run("./train --data data --predict out.npz"),
              exits(2, "the output '/echo' [12, 2] has no row for each sample"));
  program.predict->outputs[0] = {"\xff", program::DType::F32, {12}, true};
  compile(program);
  EXPECT_THAT(run("./train --data data --predict out.npz"), exits(2, "must be UTF-8"));
  EXPECT_FALSE(fs::exists(folder / "train-out"));
}

TEST_F(Training, ProfilesOnRequest) {
  EXPECT_THAT(run("ACC_CPU_PROFILE=1 acc-launch train --data data"), exits(0, "matmul sum"));
  EXPECT_FALSE(fs::exists(folder / "train-out/trace.json"));
}

} // namespace
} // namespace acc::test
