#include "ToyJob.h"

#include "acc/Program/Bundle.h"
#include "acc/Support/Runtimes.h"
#include "job/Process.h"

#include <csignal>
#include <nlohmann/json.hpp>
#include <sys/wait.h>

namespace acc::test {

using namespace program;

Program toyProgram(int64_t ranks, int64_t width) {
  enum : Offset {
    X = 0,
    Id = 1024,
    Lr = 1280,
    Momentum = 1284,
    Loss = 2048,
    Norm = 2052,
    Fault = 2056,
    Ones = 3072,
    End = 4096
  };
  int64_t localRows = 12 / ranks;
  int64_t localSize = localRows * width;
  std::string ones = bytesOf(std::vector(localSize, 1.0F));
  auto tile = [&](int64_t size) { return (size + ranks - 1) / ranks; };
  Program program{
      .target = "cpu",
      .arch = "x86-64",
      .optimizer = "sgd",
      .mesh = {{"dp", ranks}},
      .dims = {{"width", width}},
      .state = {{"rows", DType::F32, {5, 7}, {{0, 0, tile(5)}}, Init::Weights, true},
                {"columns", DType::F32, {5, 7}, {{0, 1, tile(7)}}, Init::Weights, true},
                {"count", DType::I64, {}, {}, Init::Weights, true},
                {"moment", DType::F32, {3}}},
      .train = Function{.arenaBytes = End,
                        .feed = {X, Loss - X},
                        .fetch = {Loss, 12},
                        .constants = {{Ones, {ones.begin(), ones.end()}}},
                        .batch = {12, 1, 12, localRows, {{0, 0, localRows}}},
                        .inputs = {{"x", DType::F32, {width}, {"width"}, "", {}, X},
                                   {"id", DType::I64, {}, {}, "", {{0, 50, {}, "table t"}}, Id}},
                        .scalars = {{"lr", DType::F32, Lr}, {"momentum", DType::F32, Momentum}},
                        .results = {{"loss", DType::F32, Loss},
                                    {"grad_norm", DType::F32, Norm},
                                    {"fault: the toy broke", DType::F32, Fault}},
                        .instructions = {{Matmul{.k = localSize,
                                                 .lhs = {X, false, localSize},
                                                 .rhs = {Ones, false, 1},
                                                 .result = Loss},
                                          "sum"},
                                         {Collective{.count = 1, .from = Loss, .to = Loss}},
                                         {Copy{Lr, Norm, 8}},
                                         {Await{}}}}};

  std::string twos = bytesOf(std::vector(localSize, 2.0F));
  program.evaluate = program.train;
  program.evaluate->constants = {{Ones, {twos.begin(), twos.end()}}};
  program.predict = Function{.arenaBytes = End,
                             .feed = program.train->feed,
                             .fetch = {Loss, Ones - Loss},
                             .batch = program.train->batch,
                             .inputs = {program.train->inputs[0]},
                             .outputs = {{"/echo", DType::F32, {12, width}, true, Loss}},
                             .instructions = {{Copy{X, Loss, localSize * byteSize(DType::F32)}}}};
  return program;
}

ToyJob::ToyJob() {
  compile(toyProgram(3));
  folder.write("data/x.npy", npy("<f8", "(24, 2)", bytesOf(counting<double>(48))));
  folder.write("data/id.npy", npy("<i4", "(24,)", bytesOf(counting<int32_t>(24))));
}

ToyJob::~ToyJob() {
  for (const auto &[process, output] : outputs) {
    ::kill(process, SIGKILL);
    runtime::waitForProcess(process);
  }
}

void ToyJob::compile(const Program &program, bool withWeights, std::string_view build) const {
  // acc-start looks for the runtime beside the compiler.
  std::error_code isThere;
  std::filesystem::create_symlink(ACC_RUNTIME, folder / "acc-runtime-cpu", isThere);
  BundleWriter writer(folder / "train", ACC_START);
  writer.add(section::compilerStamp, stampOf(folder / "compiler"));
  writer.add(section::build, build);
  writer.add(section::program, serialize(program));
  writer.add(section::flags, text("--devices=", program.devices(), '\0', "--target=cpu"));
  writer.add(section::model, "a toy");
  writer.add(section::fingerprint, "70f");
  writer.add(section::compiler, folder / "compiler");
  if (withWeights) {
    writer.add("weight:rows", bytesOf(counting<float>(35)));
    writer.add("weight:columns", bytesOf(randomFloats(35, 1)));
    writer.add("weight:count", bytesOf<int64_t>({42}));
  }
  writer.commit();
}

pid_t ToyJob::start(const std::string &command) {
  // The PATH holds the launcher alone, so that no real compiler is found.
  std::filesystem::create_directory(folder / "bin");
  if (!std::filesystem::exists(folder / "bin/acc-launch"))
    std::filesystem::create_symlink(ACC_LAUNCH, folder / "bin/acc-launch");
  std::string output = text("output-", ++started);
  pid_t process = runtime::startProcess(
      {"/bin/sh", "-c", text("cd \"$0\" && exec /usr/bin/env ", command, " >", output, " 2>&1"),
       folder / ""},
      {{"PATH", folder / "bin"}, {"ACC_CACHE_DIR", folder / "cache"}, {"ACC_COMPILE", ""}});
  outputs[process] = output;
  return process;
}

Outcome ToyJob::finish(pid_t process) {
  int status = runtime::waitForProcess(process);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
          folder.read(outputs.extract(process).mapped())};
}

std::vector<double> ToyJob::logged(const std::string &key, const std::string &out) const {
  std::vector<double> values;
  std::istringstream lines(folder.read(out + "/metrics.jsonl"));
  for (std::string line; std::getline(lines, line);)
    if (nlohmann::json fields = nlohmann::json::parse(line); fields.contains(key))
      values.push_back(fields.at(key));
  return values;
}

} // namespace acc::test
