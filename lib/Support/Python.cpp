#include "acc/Support/Python.h"

#include "acc/Support/Environment.h"
#include "acc/Support/Error.h"
#include "acc/Support/Files.h"
#include "acc/Support/Text.h"

#include <algorithm>

namespace acc {

namespace fs = std::filesystem;

/// The nearest folder above this executable that has acc's Python package, else the source tree.
static fs::path projectFolder() {
  constexpr std::string_view marker = "python/acc/capture/__main__.py";
  for (fs::path folder = currentExecutable(); folder.has_relative_path();)
    if (folder = folder.parent_path(); fs::exists(folder / marker))
      return folder;
  if (!fs::exists(fs::path(ACC_SOURCE_FOLDER) / marker))
    throw InputError(text("PyTorch's files and scripts need ", marker, " in a folder above ",
                          currentExecutable().string()));
  return ACC_SOURCE_FOLDER;
}

std::string preferredPython() {
  fs::path own = projectFolder() / ".venv/bin/python";
  return environment("ACC_PYTHON").value_or(fs::exists(own) ? own.string() : "python3");
}

bool hasTorch(const fs::path &prefix) {
  std::error_code missing;
  return std::ranges::any_of(fs::directory_iterator(prefix / "lib", missing),
                             [&](const fs::directory_entry &entry) {
                               return fs::exists(entry.path() / "site-packages/torch", missing);
                             });
}

std::vector<std::string> pythonCommand(const std::string &python, const std::string &module) {
  // The path is set first, so that no module in the current folder can stand in for torch.
  std::string start = text("import sys; sys.path = [sys.argv.pop(1), *filter(None, sys.path)]; ",
                           "import runpy; runpy.run_module('", module, "', run_name='__main__')");
  return {python, "-c", start, projectFolder() / "python"};
}

} // namespace acc
