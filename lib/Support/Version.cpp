#include "acc/Support/Version.h"

namespace acc {

std::string_view version() { return ACC_VERSION; }

} // namespace acc
