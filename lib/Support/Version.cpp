#include "acc/Support/Version.h"

namespace acc {

std::string_view version() { return ACC_VERSION; }

std::string_view buildId() {
  return
#include "BuildId.inc"
      ;
}

} // namespace acc
