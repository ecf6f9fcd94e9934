#include "Commands.h"
#include "acc/Config/Config.h"
#include "acc/Support/Error.h"
#include "acc/Support/Files.h"
#include "acc/Support/TemporaryFolder.h"
#include "acc/Support/Text.h"
#include "job/Process.h"

#include <cmath>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <utility>

namespace fs = std::filesystem;

namespace acc::config {
namespace {

using Words = std::vector<std::string>;

constexpr const char *model = R"(
!rows = tensor<64x64xf32>
step.state parameter @first : !rows {init = #step.normal<0.5>}
step.state parameter @second : !rows {init = #step.normal<0.5>}
func.func @forward(%x: !rows {step.name = "x"}) -> (!rows {step.name = "y"}) {
  %first = step.read @first : !rows
  %inner = step.dot "bi,io->bo" %x, %first : (!rows, !rows) -> !rows
  %active = math.tanh %inner : !rows
  %second = step.read @second : !rows
  %y = step.dot "bi,io->bo" %active, %second : (!rows, !rows) -> !rows
  return %y : !rows
}
)";

void runTool(const char *tool, Words words, const Words &more) {
  words.insert(words.begin(), {currentExecutable().parent_path() / tool, "--config-file=none"});
  words.insert(words.end(), more.begin(), more.end());
  if (int status = runtime::waitForProcess(runtime::startProcess(words)); status != 0)
    throw RunError(text("the test failed: ", tool, ' ', runtime::describeEnd(status)));
}

/// The loss of the last step, which depends on every exchange before it. Only machine 0 has it.
std::optional<double> train(const fs::path &folder, const Words &compiling, Words launching) {
  fs::path program = folder / "program";
  runTool("acc-compile", {folder / "test.mlir", "-o", program, "--loss=mse", "--optimizer=sgd"},
          compiling);
  launching.push_back(program);
  runTool("acc-launch", launching,
          {"--data=synthetic", "--steps=3", "--lr=0.1", "--no-save", "--out", folder / "out"});
  constexpr std::string_view key = R"("loss": )";
  std::optional<double> loss;
  std::ifstream log(folder / "out/metrics.jsonl");
  for (std::string line; std::getline(log, line);)
    loss = std::stod(line.substr(line.find(key) + key.size()));
  fs::remove_all(folder / "out");
  return loss;
}

} // namespace

void testRanks(const std::optional<fs::path> &file) {
  Config config;
  FlagParser parser("", "");
  config.declareFlags(parser);
  if (file)
    parser.parse(Words{"--config-file=" + file->string()});
  Settings settings = config.resolve(Subject::Script);
  // Whatever the file's strategy, fsdp makes every rank gather, scatter and reduce.
  Words alone{"--strategy=single"}, sharded{"--strategy=fsdp"}, launching{"--timeout=120"};
  for (const Setting &setting : std::exchange(settings.own, {}))
    if (setting.name == "--target") {
      alone.push_back(setting.word());
      sharded.push_back(setting.word());
    } else if (setting.name == "--num-processes") {
      sharded.push_back("--devices=" + setting.value);
    } else if (setting.name.starts_with("--ma") || setting.name == "--num-machines") {
      launching.push_back(setting.word());
    }
  settings.apply(parser);

  TemporaryFolder folder({"test.mlir", "program"});
  writeFile(folder.path() / "test.mlir", model);
  // Each machine has its own GPUs and libraries to check.
  setenv("ACC_GPU_CHECK", "all", /*replace=*/1);
  double expected = train(folder.path(), alone, {}).value();
  unsetenv("ACC_GPU_CHECK");
  std::optional<double> together = train(folder.path(), sharded, launching);
  if (!together) {
    std::cout << "This machine's ranks did their part; machine 0 checks the result.\n";
    return;
  }
  if (!(std::abs(*together - expected) <= 1e-3 * std::abs(expected)))
    throw RunError(text("the ranks got a loss of ", *together, ", and one device ", expected));
  std::cout << "The test passed: the ranks can talk, and give the result of one device.\n";
}

} // namespace acc::config
