#include "pjrt/Plugin.h"

#include "acc/Support/Environment.h"
#include "acc/Support/Python.h"
#include "acc/Support/Text.h"

#include <dlfcn.h>

namespace acc::runtime::pjrt {

static const abi::Api *api = nullptr;
static std::string loadedPath;

/// Where JAX would look.
static std::string findLibtpu() {
  if (std::optional<std::string> chosen = environment("TPU_LIBRARY_PATH"))
    return *chosen;
  std::optional<std::filesystem::path> installed = findInstalled("libtpu");
  return installed.value_or("") / "libtpu.so";
}

static std::string choosePlugin(const program::Program &program) {
  std::string path = environment("ACC_PJRT_PLUGIN").value_or(program.plugin);
  if (path.empty() && program.target != "tpu")
    throw InputError("--target pjrt needs --pjrt-plugin FILE, or that file in ACC_PJRT_PLUGIN");
  return path.empty() ? findLibtpu() : path;
}

void loadPlugin(const program::Program &program) {
  if (api)
    return;
  std::string path = loadedPath = choosePlugin(program);
  void *library = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library)
    throw InputError(text("cannot load the PJRT plugin: ",
                          ::dlerror(), // NOLINT(concurrency-mt-unsafe): glibc's is for each thread.
                          environment("ACC_PJRT_PLUGIN") ? "; that name is from ACC_PJRT_PLUGIN"
                          : program.plugin.empty()
                              ? "; run pip install libtpu, or name the file in TPU_LIBRARY_PATH"
                              : "; if it lies elsewhere here, name it in ACC_PJRT_PLUGIN"));
  auto entry = reinterpret_cast<const abi::Api *(*)()>(::dlsym(library, "GetPjrtApi"));
  if (!entry)
    throw InputError(text(path, " is no PJRT plugin: it has no function GetPjrtApi"));
  const abi::Api *found = entry();
  if (found->major != 0 || found->minor < abi::oldestMinorVersion)
    throw InputError(text(path, " has version ", found->major, '.', found->minor,
                          " of PJRT's interface, and acc needs 0.", abi::oldestMinorVersion,
                          " or a later 0.x"));
  api = found;
  call(abi::Initialise{});
}

const std::string &pluginPath() { return loadedPath; }

abi::Error *callUnchecked(int number, void *arguments) {
  return reinterpret_cast<abi::Error *(*const *)(void *)>(api + 1)[number](arguments);
}

void check(abi::Error *error) {
  if (!error)
    return;
  std::unique_ptr<abi::Error, Destroyer<abi::DestroyError>> owned(error);
  abi::MessageOf message{{sizeof message}, error};
  callUnchecked(abi::MessageOf::number, &message); // It returns nothing.
  throw PluginError(stringOf(message.answer), ask<abi::CodeOf>(error));
}

} // namespace acc::runtime::pjrt
