#include "train/Specialise.h"

#include "acc/Support/Cache.h"
#include "acc/Support/Environment.h"
#include "acc/Support/Error.h"
#include "acc/Support/Hash.h"
#include "acc/Support/TemporaryFolder.h"
#include "acc/Support/Text.h"
#include "acc/Support/Version.h"
#include "job/Process.h"

#include <iostream>
#include <unistd.h>

namespace fs = std::filesystem;

namespace acc::runtime {

static std::optional<fs::path> findCompiler(const program::Bundle &bundle) {
  if (auto chosen = environment("ACC_COMPILE"))
    return findExecutable(*chosen);
  std::optional<fs::path> own =
      findExecutable(bundle.isOfThisBuild() ? fs::path(bundle.get(program::section::compiler))
                                            : currentExecutable().parent_path() / "acc-compile");
  return own ? own : findExecutable("acc-compile");
}

/// Nothing if the file is missing or damaged: either way it has to be made.
static std::optional<program::Program> readCached(const fs::path &path) {
  try {
    markUsed(path);
    return program::deserialize(MappedFile(path).bytes());
  } catch (const InputError &) {
    return std::nullopt;
  }
}

static bool canWriteIn(const fs::path &folder) {
  std::error_code failure;
  fs::create_directories(folder, failure);
  return !failure && ::access(folder.c_str(), W_OK) == 0;
}

static program::Program compileAgain(const program::Bundle &bundle, const fs::path &executable,
                                     std::vector<std::string> request) {
  std::string wanted = request.empty() ? "this build of acc" : shellCommand(request);
  if (!bundle.isOfThisBuild())
    request.emplace_back("--rebuild");
  uint64_t key = hashBytes(text(bundle.get(program::section::fingerprint), buildId(), wanted));
  fs::path cached = fs::absolute(cacheFolder() / "programs" / text(std::hex, key, ".program"));
  if (auto program = readCached(cached))
    return std::move(*program);

  std::optional<TemporaryFolder> forThisRun;
  if (!canWriteIn(cached.parent_path())) {
    std::cerr << text("warning: ", cached.parent_path().string(),
                      " cannot be written, so each run specialises again; set ACC_CACHE_DIR to a "
                      "writable folder\n");
    cached = forThisRun.emplace({"program"}).path() / "program";
  }
  std::optional<fs::path> compiler = findCompiler(bundle);
  std::vector<std::string> command{compiler.value_or("acc-compile"), executable, "--specialise"};
  command.insert(command.end(), request.begin(), request.end());
  command.insert(command.end(), {"-o", cached});
  auto failure = [&](const std::string &reason) {
    std::string advice =
        compiler || forThisRun ? "" : ". This command does it:\n  " + shellCommand(command);
    return text("this run needs the program specialised for ", wanted, ", but ", reason, advice);
  };
  if (auto chosen = environment("ACC_COMPILE"); chosen && !compiler)
    throw NoCompiler(failure(text("ACC_COMPILE names ", *chosen, ", which is not an executable")));
  if (!compiler)
    throw NoCompiler(failure("acc-compile is not on the PATH"));

  std::cerr << text("Specialising for ", wanted, '\n');
  if (int status = waitForProcess(startProcess(command)); status != 0)
    throw InputError(failure(text("acc-compile ", describeEnd(status))));
  if (auto program = readCached(cached))
    return std::move(*program);
  throw InputError(failure(text(compiler->string(), " wrote no program that this executable can ",
                                "read, so it may be of another build")));
}

program::Program programOf(const program::Bundle &bundle, const fs::path &executable) {
  return bundle.isOfThisBuild() ? program::deserialize(bundle.get(program::section::program))
                                : compileAgain(bundle, executable, {});
}

program::Program specialise(const program::Bundle &bundle, const fs::path &executable,
                            int64_t devices, const Dims &dims, std::span<const std::string> flags) {
  std::vector<std::string> request{"--devices", text(devices)};
  for (const auto &[name, size] : dims)
    request.insert(request.end(), {"--dim", text(name, '=', size)});
  request.insert(request.end(), flags.begin(), flags.end());
  return compileAgain(bundle, executable, request);
}

} // namespace acc::runtime
