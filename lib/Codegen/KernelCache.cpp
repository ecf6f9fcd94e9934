#include "KernelCache.h"

#include "Kernels.h"

#include "acc/Support/Cache.h"
#include "acc/Support/Error.h"
#include "acc/Support/Files.h"
#include "acc/Support/Hash.h"
#include "acc/Support/Text.h"

#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/MemoryBuffer.h"

#include <fstream>

namespace acc::codegen {

namespace {

namespace fs = std::filesystem;

/// A key has one file that it can be in, and takes it from whichever had it. That bounds the cache.
constexpr uint64_t fileCount = 1 << 14;

std::string digestOf(StringRef bytes) {
  return llvm::toHex(llvm::BLAKE3::hash<16>(llvm::arrayRefFromStringRef(bytes)));
}

std::string keyOf(ModuleOp loops, const Target &target) {
  static const std::string build = [] {
    std::error_code unknown;
    return text(fs::file_size("/proc/self/exe", unknown), ' ',
                fs::last_write_time("/proc/self/exe", unknown).time_since_epoch().count());
  }();
  std::string description = text(build, ' ', target.arch, ' ');
  llvm::raw_string_ostream stream(description);
  loops.print(stream, OpPrintingFlags().assumeVerified());
  return digestOf(description);
}

std::optional<fs::path> fileFor(StringRef key) {
  try {
    return cacheFolder() / "kernels" / text(hashBytes(key) % fileCount);
  } catch (const InputError &) {
    return std::nullopt;
  }
}

/// A file starts with the digest of its key and code together.
std::optional<std::string> read(const fs::path &path, const std::string &key) {
  auto file = llvm::MemoryBuffer::getFile(path.string(), /*IsText=*/false,
                                          /*RequiresNullTerminator=*/false, /*IsVolatile=*/true);
  if (!file)
    return std::nullopt;
  auto [digest, code] = (*file)->getBuffer().split('\n');
  return digest == digestOf(key + code.str()) ? std::optional(code.str()) : std::nullopt;
}

void write(const fs::path &path, const std::string &key, const std::string &code) {
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  // Readers check the digest, so a file that is half written does no harm.
  std::ofstream(path, std::ios::binary) << digestOf(key + code) << '\n' << code;
}

} // namespace

FailureOr<std::string> lowerThroughCache(ModuleOp loops, const Target &target) {
  std::string key = keyOf(loops, target);
  std::optional<fs::path> path = fileFor(key);
  if (std::optional<std::string> code = path ? read(*path, key) : std::nullopt)
    return std::move(*code);
  FailureOr<std::string> code = lower(loops, target);
  if (succeeded(code) && path)
    write(*path, key, *code);
  return code;
}

} // namespace acc::codegen
