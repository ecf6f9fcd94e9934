#pragma once

#include "llvm/Support/JSON.h"

namespace acc {

/// A name from the model may be any bytes, and JSON is UTF-8.
inline std::string asText(llvm::StringRef name) {
  return llvm::json::isUTF8(name) ? name.str() : llvm::json::fixUTF8(name);
}

} // namespace acc
