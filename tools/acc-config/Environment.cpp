#include "acc/Support/Environment.h"
#include "Commands.h"
#include "acc/Config/Config.h"
#include "acc/Support/Cache.h"
#include "acc/Support/Python.h"
#include "acc/Support/Runtimes.h"
#include "acc/Support/Text.h"
#include "acc/Support/Version.h"
#include "acc/Target/Gpus.h"

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <sys/utsname.h>
#include <thread>
#include <unistd.h>

namespace fs = std::filesystem;

namespace acc::config {
namespace {

/// What follows `mark` on the first line of a file that starts with `name`.
std::string lookUp(const char *path, std::string_view name, std::string_view mark) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);)
    if (size_t at = line.find(mark); line.starts_with(name) && at != std::string::npos) {
      std::erase(line, '"');
      return line.substr(at + mark.size());
    }
  return "unknown";
}

/// A command's output and errors, without the last newline.
std::string outputOf(const std::vector<std::string> &command) {
  // NOLINTNEXTLINE(bugprone-command-processor): every word is quoted.
  FILE *pipe = ::popen((shellCommand(command) + " 2>&1").c_str(), "r");
  if (!pipe)
    return "unknown";
  std::string output;
  for (int letter = 0; (letter = std::fgetc(pipe)) != EOF;)
    output += static_cast<char>(letter);
  ::pclose(pipe);
  return output.substr(0, output.find_last_not_of('\n') + 1);
}

/// Whether the runtime finds what it needs.
std::string describeRuntime(const std::string &target) {
  fs::path runtime = runtimeFor(target);
  if (!fs::exists(runtime))
    return "not built";
  return outputOf({runtime, "--libraries"});
}

/// Importing the packages would take seconds.
constexpr const char *listsPackages = R"(
import importlib.metadata as m, platform
found = [platform.python_version()]
for name in "torch accelerate transformers tensorboard wandb comet_ml".split():
    found += [f"{name} {x.version}" for x in m.distributions(name=name)][:1]
print(", ".join(found)))";

std::string variables() {
  std::vector<std::string> set;
  for (const char *name : {"ACC_CACHE_DIR", "ACC_COMPILE", "ACC_CONFIG_FILE", "ACC_PYTHON",
                           "CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS", "LD_LIBRARY_PATH"})
    if (std::optional<std::string> value = environment(name))
      set.push_back(text(name, '=', *value));
  return set.empty() ? "none set" : join(set, " ");
}

} // namespace

void printEnvironment(const std::optional<fs::path> &file) {
  auto row = [](const char *name, const auto &...parts) {
    std::cout << text(std::left, std::setw(14), name, parts..., '\n');
  };
  utsname system{};
  ::uname(&system);
  row("acc version", version(), ", build ", buildId(), ", in ",
      currentExecutable().parent_path().string());
  row("System", lookUp("/etc/os-release", "PRETTY_NAME", "="), ", ", system.sysname, ' ',
      system.release, ' ', system.machine);
  row("CPU", lookUp("/proc/cpuinfo", "model name", ": "), ", ", std::thread::hardware_concurrency(),
      " threads, ",
      __builtin_cpu_supports("avx512f") ? "AVX-512"
      : __builtin_cpu_supports("avx2")  ? "AVX2"
                                        : "no AVX2");
  row("Memory", formatBytes(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE)));
  if (Gpus gpus = findGpus(); gpus.count == 0)
    row("GPUs", "none");
  else
    row("GPUs", gpus.count, " x ", gpus.arch, " with ", formatBytes(gpus.memoryBytes), "; driver ",
        lookUp("/proc/driver/nvidia/version", "NVRM", ": "));
  row("CPU runtime", describeRuntime("cpu"));
  row("CUDA runtime", describeRuntime("cuda"));
  row("PJRT runtime", describeRuntime("pjrt"));
  std::string python = pythonWith("torch");
  row("Python", python, ": ", outputOf({python, "-c", listsPackages}));
  row("Cache", cacheFolder().string());
  row("Variables", variables());

  std::optional<fs::path> config = file ? file : findDefaultFile(Subject::Script);
  row("Config file", config ? config->string() : "none");
  if (!config)
    return;
  std::istringstream lines{std::string(MappedFile(*config).bytes())};
  // The page is meant to be posted.
  for (std::string line; std::getline(lines, line);) {
    bool isSecret = std::ranges::any_of(std::array{"access_key", "api_key"}, [&](const char *word) {
      return line.find(word) != std::string::npos;
    });
    std::cout << "  " << (isSecret ? "(a line with a key)" : line) << '\n';
  }
}

} // namespace acc::config
