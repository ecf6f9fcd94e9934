#include "report/PassHistory.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Base64.h"
#include "llvm/Support/Compression.h"

namespace acc {

static Json countOps(ModuleOp module) {
  llvm::MapVector<StringRef, int64_t> counts;
  module.getBody()->walk([&](Operation *op) { ++counts[op->getName().getStringRef()]; });
  Json byName = Json::object();
  for (auto [name, count] : counts)
    byName[name.str()] = count;
  return byName;
}

void PassHistory::add(Pass *pass, ModuleOp after) {
  if (!pass)
    *this = {};
  Json entry{{"name", pass ? pass->getArgument().str() : "import"},
             {"summary", pass ? pass->getDescription().str() : "The model, as it was read"}};
  constexpr int64_t longestConstant = 16;
  std::string printed;
  llvm::raw_string_ostream stream(printed);
  after.print(stream, OpPrintingFlags().elideLargeElementsAttrs(longestConstant).assumeVerified());
  if (printed != latest) {
    SmallVector<uint8_t> deflated;
    llvm::compression::zlib::compress(llvm::arrayRefFromStringRef(printed), deflated);
    entry["ir"] = llvm::encodeBase64(deflated);
    entry["ops"] = countOps(after);
    latest = std::move(printed);
  }
  entries.push_back(std::move(entry));
}

} // namespace acc
