// NVTX ranges, which Nsight shows. They cost next to nothing when it is not attached.
#pragma once

#include <nvtx3/nvToolsExt.h>

#include <string>

namespace acc::runtime::cuda {

/// Names what the host does until the end of the scope.
class Range {
public:
  explicit Range(const std::string &name) { nvtxRangePushA(name.c_str()); }
  Range(const Range &) = delete;
  Range &operator=(const Range &) = delete;
  ~Range() { nvtxRangePop(); }
};

} // namespace acc::runtime::cuda
