#include "package/Outputs.h"

#include "acc/Program/Bundle.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include "llvm/ADT/StringExtras.h"

namespace acc {

namespace fs = std::filesystem;

static bool isCompiled(const fs::path &path) {
  try {
    program::Bundle bundle(path);
    return true;
  } catch (const program::DamagedBundle &) {
    return true;
  } catch (const InputError &) {
    return false;
  }
}

void chooseOutputs(Options &options, const Source &source) {
  bool isNamed = !options.output.empty();
  if (!isNamed)
    options.output = options.model.stem();
  bool writesExecutable = !options.planOnly && options.emit.empty();

  std::map<fs::path, std::string> taken;
  auto take = [&](const fs::path &path, const std::string &role) {
    std::error_code reportedOnWriting;
    fs::path real = fs::weakly_canonical(fs::absolute(path), reportedOnWriting);
    auto [entry, isNew] = taken.try_emplace(real, role);
    return isNew || real.empty() ? std::nullopt : std::optional(entry->second);
  };
  take(options.model, "the model");
  for (const fs::path &path : source.externalFiles())
    take(path, "the model's weights");
  if (fs::path hardware = options.program.hardware; hardware.has_extension())
    take(hardware, "the file of --hardware");
  for (const std::string &path : options.settings.files)
    take(path, "the config file");
  for (const auto &[flag, path] : {std::pair{"-o", writesExecutable ? options.output : ""},
                                   {"--report", options.report},
                                   {"--explain-json", options.explainJson}}) {
    if (auto role = path.empty() ? std::nullopt : take(path, text("the file of ", flag)))
      throw InputError(text(flag, ' ', path.string(), " would overwrite ", *role));
    refuseToReplaceOtherKind(flag, path);
  }
  if (std::error_code missing;
      !options.dumpFolder.empty() && options.model.extension() == ".mlir" &&
      fs::equivalent(options.dumpFolder,
                     fs::weakly_canonical(fs::absolute(options.model)).parent_path(), missing) &&
      llvm::isDigit(options.model.filename().string().front()))
    throw InputError(
        text("--dump-passes ", options.dumpFolder.string(), " would overwrite the model"));

  if (std::error_code missing; writesExecutable && !isNamed &&
                               fs::is_regular_file(options.output, missing) &&
                               !isCompiled(options.output))
    throw InputError(text("the executable would overwrite ", options.output.string(),
                          ", which acc-compile has not written; name it with -o"));
}

} // namespace acc
