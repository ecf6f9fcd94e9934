#include "acc/Support/Python.h"

#include "acc/Support/Environment.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <algorithm>

namespace acc {

namespace fs = std::filesystem;

static bool isPresent(const fs::path &path) {
  std::error_code missing;
  return fs::exists(path, missing);
}

/// The folder of the package `acc`: around the tool in a wheel, in share/ after `cmake --install`,
/// and otherwise in the checkout.
static std::optional<fs::path> findPackage(const fs::path &tool) {
  fs::path prefix = tool.parent_path().parent_path();
  std::vector<fs::path> folders{prefix, prefix / "share/acc/python/acc"};
  for (fs::path above = tool; above.has_relative_path();)
    folders.push_back((above = above.parent_path()) / "python/acc");
  folders.emplace_back(ACC_SOURCE_FOLDER "/python/acc");
  auto found = std::ranges::find_if(
      folders, [](const fs::path &folder) { return isPresent(folder / "capture/__main__.py"); });
  return found == folders.end() ? std::nullopt : std::optional(*found);
}

std::string preferredPython(const fs::path &tool) {
  if (std::optional<std::string> chosen = environment("ACC_PYTHON"))
    return *chosen;
  fs::path above = findPackage(tool).value_or("/").parent_path().parent_path();
  // A wheel's package is PREFIX/lib/python3.12/site-packages/acc.
  if (std::string name = above.filename(); name.starts_with("python3.")) {
    fs::path own = above.parent_path().parent_path() / "bin" / name;
    return isPresent(own) ? own.string() : name;
  }
  fs::path own = above / ".venv/bin/python";
  return isPresent(own) ? own.string() : "python3";
}

static std::optional<fs::path> packageIn(const fs::path &prefix, const std::string &package) {
  std::error_code missing;
  for (const fs::path &python : fs::directory_iterator(prefix / "lib", missing))
    if (fs::path folder = python / "site-packages" / package; isPresent(folder))
      return folder;
  return std::nullopt;
}

std::string pythonWith(const std::string &package, const fs::path &tool) {
  for (const char *variable : {"VIRTUAL_ENV", "CONDA_PREFIX"})
    if (std::optional<std::string> active = environment(variable);
        active && !environment("ACC_PYTHON") && packageIn(*active, package))
      return fs::path(*active) / "bin/python";
  return preferredPython(tool);
}

std::optional<fs::path> findInstalled(const std::string &package) {
  fs::path besideWheel = findPackage(currentExecutable()).value_or("/").parent_path() / package;
  std::optional<fs::path> active =
      packageIn(fs::path(pythonWith(package)).parent_path().parent_path(), package);
  return active || !isPresent(besideWheel) ? active : besideWheel;
}

std::vector<std::string> pythonCommand(const std::string &python, const std::string &module) {
  std::optional<fs::path> package = findPackage(currentExecutable());
  if (!package)
    throw InputError(
        text("PyTorch's files and scripts need acc's Python package, and there is none near ",
             currentExecutable().string(), "; install acc again"));
  // The package's folder may be another environment's site-packages, so it is on the path only
  // while acc is imported. No module in the current folder can stand in for torch.
  std::string start = text("import sys; sys.path = [sys.argv.pop(1), *filter(None, sys.path)]; ",
                           "import acc; del sys.path[0]; ", "import runpy; runpy.run_module('",
                           module, "', run_name='__main__')");
  return {python, "-c", start, package->parent_path()};
}

} // namespace acc
