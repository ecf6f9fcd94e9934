#include "KernelCache.h"

#include "Kernels.h"

#include "acc/Support/Cache.h"
#include "acc/Support/Hash.h"
#include "acc/Support/Text.h"
#include "acc/Support/Version.h"

#include "llvm/Support/xxhash.h"

namespace acc {

/// A key has one file that it can be in, and takes it from whichever had it. That bounds the cache.
constexpr uint64_t fileCount = 1 << 14;

std::string digestOf(StringRef bytes) {
  llvm::XXH128_hash_t hash = llvm::xxh3_128bits(llvm::arrayRefFromStringRef(bytes));
  return llvm::utohexstr(hash.high64, /*LowerCase=*/true, 16) +
         llvm::utohexstr(hash.low64, /*LowerCase=*/true, 16);
}

FailureOr<std::string> codegen::lowerThroughCache(ModuleOp loops, const Target &target,
                                                  bool isQuick) {
  std::string description = text(buildId(), ' ', target.arch, ' ', isQuick);
  llvm::raw_string_ostream stream(description);
  loops.print(stream, OpPrintingFlags().assumeVerified());
  std::string key = digestOf(description);
  std::string entry = text("kernels/", hashBytes(key) % fileCount);
  if (std::optional<std::string> code = readCached(entry, key))
    return std::move(*code);
  FailureOr<std::string> code = lower(loops, target, isQuick);
  if (succeeded(code))
    writeCached(entry, key, *code);
  return code;
}

} // namespace acc
