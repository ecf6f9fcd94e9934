// The start of every compiled executable. It needs only glibc, and hands over to a runtime: that of
// the installation which wrote the executable if it is still there, and else the one that it
// carries.
#include "acc/Program/Bundle.h"
#include "acc/Support/Cache.h"
#include "acc/Support/Descriptor.h"
#include "acc/Support/Hash.h"
#include "acc/Support/Runtimes.h"
#include "acc/Support/Text.h"

#include <zstd.h>

namespace fs = std::filesystem;

namespace acc {

namespace section = program::section;

static std::string decompress(const std::string &name, std::string_view packed) {
  constexpr uint64_t mostBytes = 1 << 30;
  uint64_t size = ZSTD_getFrameContentSize(packed.data(), packed.size());
  std::string bytes(size > mostBytes ? 0 : size, '\0');
  if (ZSTD_decompress(bytes.data(), bytes.size(), packed.data(), packed.size()) != size ||
      size > mostBytes)
    throw InputError(text(currentExecutable().string(), " is damaged: its '", name,
                          "' cannot be unpacked; copy or compile it again"));
  return bytes;
}

/// Returns the folder of the programs. Each file appears whole, so ranks may do this side by side.
static fs::path unpack(const program::Bundle &bundle) {
  uint64_t key = hashBytes(text(bundle.get(section::build), bundle.get(section::compilerStamp)));
  fs::path prefix = cacheFolder() / "runtimes" / text(std::hex, key);
  for (const auto &[name, packed] : bundle.findAll(section::carriedPrefix)) {
    fs::path path = prefix / (name.starts_with("lib") ? "lib/acc" : "bin") / name;
    std::error_code failure;
    if (fs::exists(path, failure))
      continue;
    if (fs::create_directories(path.parent_path(), failure); failure)
      throw InputError(text("cannot unpack the runtime into ", prefix.string(), ": ",
                            failure.message(), "; set ACC_CACHE_DIR to a writable folder"));
    AtomicFile file(path, 0777);
    file.append(decompress(name, packed));
    file.commit();
  }
  return prefix / "bin";
}

static int start(std::vector<char *> words) {
  std::string self = currentExecutable();
  program::Bundle bundle(self);
  fs::path compiler = bundle.get(section::compiler);
  bool isInstalled = stampOf(compiler) == bundle.get(section::compilerStamp);
  fs::path runtime = runtimeFor(bundle.compiledWith("--target"),
                                isInstalled ? compiler.parent_path() : unpack(bundle));
  std::string flag = executableFlag;
  words.insert(words.begin() + 1, {flag.data(), self.data()});
  words.push_back(nullptr);
  ::execv(runtime.c_str(), words.data());
  throw InputError(
      text("cannot start ", runtime.string(), ": ", systemError(),
           isInstalled ? "" : "; set ACC_CACHE_DIR to a folder whose programs may run"));
}

} // namespace acc

int main(int argc, char **argv) {
  return acc::runTool(fs::path(argv[0]).filename().string(),
                      [&] { return acc::start({argv, argv + argc}); });
}
