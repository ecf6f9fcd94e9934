#include "acc/Support/Runtimes.h"

#include "acc/Support/Text.h"

#include <dlfcn.h>

namespace fs = std::filesystem;

namespace acc {

static bool needsCuda12(const fs::path &tools) {
  std::error_code missing;
  fs::path packages = tools / "../../nvidia";
  if (fs::exists(packages / "cu13/lib/libcudart.so.13", missing))
    return false;
  if (fs::exists(packages / "cuda_runtime/lib/libcudart.so.12", missing))
    return true;
  auto loads = [](const char *name) {
    void *library = ::dlopen(name, RTLD_LAZY | RTLD_LOCAL);
    return library && ::dlclose(library) == 0;
  };
  return !loads("libcudart.so.13") && loads("libcudart.so.12");
}

fs::path runtimeFor(const std::string &target, const fs::path &tools) {
  return tools / text(runtimeName(target), target == "cuda" && needsCuda12(tools) ? "12" : "");
}

std::string stampOf(const fs::path &path) {
  struct stat about{};
  return ::stat(path.c_str(), &about) == 0
             ? text(about.st_size, ' ', about.st_mtim.tv_sec, '.', about.st_mtim.tv_nsec)
             : "";
}

} // namespace acc
