// acc-config: writes the default config file, describes the machine, and tests the ranks.
#include "Commands.h"
#include "acc/Config/Config.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

namespace acc::config {

static void run(std::span<const std::string> words) {
  using Word = const std::string &;
  std::optional<std::filesystem::path> file;
  bool asks = true;
  std::string precision = "no";
  FlagParser parser(
      "acc-config [env | test] [flags]",
      "Asks a few questions, and writes the file that acc-compile and acc-launch read "
      "by default.\n  env   prints what a bug report needs\n"
      "  test  checks the GPU, and that the ranks can talk and give the one-device result");
  parser.add({{"--default"}, "", "ask nothing", [&](Word) { asks = false; }});
  parser.add({{"--mixed-precision"}, "TYPE", "no bf16 fp16 fp8 (default no)", [&](Word word) {
                precision = parseChoice(word, {"no", "bf16", "fp16", "fp8"});
              }});
  parser.add({{"--config-file"},
              "FILE",
              "the file to write or use (default: ~/.config/acc/default_config.yaml)",
              [&](Word word) { file = word; }});
  std::vector<std::string> commands = parser.parse(words);
  if (commands.size() > 1)
    throw InputError(text("unexpected argument '", commands[1], "'; see --help"));
  // `accelerate config default` is what people know.
  std::string command =
      commands.empty() ? "" : parseChoice(commands[0], {"env", "test", "default"});
  if (command == "env")
    printEnvironment(file);
  else if (command == "test")
    testRanks(file);
  else
    writeConfig(file.value_or(ownDefaultFile()), asks && command.empty(), precision);
}

} // namespace acc::config

int main(int argc, char **argv) {
  return acc::runTool("acc-config", [&] {
    acc::config::run(std::vector<std::string>(argv + 1, argv + argc));
    return 0;
  });
}
