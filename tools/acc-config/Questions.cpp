#include "Commands.h"
#include "acc/Config/Config.h"
#include "acc/Support/Error.h"
#include "acc/Support/Files.h"
#include "acc/Support/Flags.h"
#include "acc/Support/Text.h"
#include "acc/Target/Gpus.h"

#include <algorithm>
#include <iostream>

namespace fs = std::filesystem;

namespace acc::config {
namespace {

using Word = const std::string &;

class Interview {
public:
  explicit Interview(bool asks) : asks(asks) {}

  /// Asks until `parse` accepts the answer.
  template <typename Parse>
  auto ask(Word question, Word usual, const Parse &parse) const {
    while (asks) {
      std::cerr << text(question, usual.empty() ? "" : text(" [", usual, ']'), ": ");
      std::string line;
      if (!std::getline(std::cin, line))
        throw InputError("the input ended, so nothing was written; --default asks no questions");
      std::string answer = usual;
      std::istringstream(line) >> answer;
      try {
        return parse(answer);
      } catch (const InputError &error) {
        std::cerr << text("  ", error.what(), '\n');
      }
    }
    return parse(usual);
  }

  std::string choose(Word question, const std::vector<std::string> &choices, Word usual) const {
    return ask(text(question, " (", join(choices, ", "), ')'), usual,
               [&](Word word) { return parseChoice(word, choices); });
  }

  int64_t count(Word question, int64_t usual, int64_t least, int64_t most) const {
    return ask(question, text(usual), [&](Word word) { return parseInteger(word, least, most); });
  }

private:
  bool asks;
};

std::string parseHost(Word word) {
  bool isPlain = std::ranges::all_of(word, [](unsigned char letter) {
    return std::isalnum(letter) || std::string_view(".:-_%").find(letter) != std::string_view::npos;
  });
  if (word.empty() || !isPlain)
    throw InputError(text("expected an address or a host's name, not '", word, "'"));
  return word;
}

std::string strategyLines(Word strategy, bool onCpu) {
  if (strategy == "single")
    return "distributed_type: 'NO'\n";
  if (strategy == "ddp")
    return text("distributed_type: ", onCpu ? "MULTI_CPU" : "MULTI_GPU", '\n');
  if (strategy == "fsdp")
    return "distributed_type: FSDP\nfsdp_config:\n  fsdp_version: 2\n"
           "  fsdp_reshard_after_forward: true\n";
  // Without the last key, Accelerate's default would clip the gradient.
  return text("distributed_type: DEEPSPEED\ndeepspeed_config:\n  zero_stage: ", strategy.back(),
              "\n  gradient_clipping: 0\n");
}

std::string compose(const Interview &interview, Word precision) {
  constexpr int64_t most = 1 << 12;
  int64_t gpus = findGpus().count;
  bool onCpu = interview.choose("Train on", {"gpu", "cpu"}, gpus > 0 ? "gpu" : "cpu") == "cpu";
  int64_t machines = interview.count("Machines", 1, 1, most);
  std::string lines = text("num_machines: ", machines, '\n');
  if (machines > 1) {
    lines +=
        text("machine_rank: ", interview.count("Which is this one, from 0", 0, 0, machines - 1));
    lines += text("\nmain_process_ip: '", interview.ask("Address of machine 0", "", parseHost));
    lines += text("'\nmain_process_port: ", interview.count("Its port", 29500, 1, 65535), '\n');
  }
  int64_t ranks = machines * interview.count("Ranks on each machine",
                                             onCpu ? 2 : std::max<int64_t>(gpus, 1), 1, most);
  std::string strategy =
      ranks == 1 ? "single"
                 : interview.choose("Strategy", {"ddp", "zero1", "zero2", "fsdp"}, "ddp");
  std::string type = interview.choose("Mixed precision", {"no", "bf16", "fp16", "fp8"}, precision);
  return text(ownFileMark, ", in Accelerate's format.\n", "compute_environment: LOCAL_MACHINE\n",
              strategyLines(strategy, onCpu), "use_cpu: ", onCpu ? "true" : "false",
              "\nnum_processes: ", ranks, '\n', lines, "mixed_precision: '", type, "'\n");
}

} // namespace

void writeConfig(const fs::path &path, bool asks, const std::string &precision) {
  std::error_code reportedBelow;
  fs::create_directories(path.parent_path(), reportedBelow);
  std::string content = compose(Interview(asks), precision);
  std::string note;
  if (fs::is_regular_file(path, reportedBelow))
    if (MappedFile before(path); before.bytes() != content) {
      writeFile(path.string() + ".old", before.bytes());
      note = text("; the one before is ", path.filename().string(), ".old");
    }
  writeFile(path, content);
  std::cerr << text("Wrote ", path.string(), note, '\n');
}

} // namespace acc::config
