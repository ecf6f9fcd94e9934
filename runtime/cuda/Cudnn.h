// What all users of cuDNN's front end need. It is slow to compile, so no header includes this one.
#pragma once

#include "Resources.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <cudnn_frontend.h>

namespace acc::runtime::cuda {

namespace fe = cudnn_frontend;

inline void check(cudnnStatus_t status, std::string_view activity) {
  if (status != CUDNN_STATUS_SUCCESS)
    throw RunError(text("cuDNN failed while ", activity, ": ", cudnnGetErrorString(status)));
}

inline void check(fe::error_t status, std::string_view activity) {
  if (status.is_bad())
    throw RunError(text("cuDNN failed while ", activity, ": ", status.get_message()));
}

using CudnnHandle = Owned<cudnnHandle_t, cudnnDestroy>;

inline CudnnHandle openCudnn(cudaStream_t stream) {
  cudnnHandle_t created = nullptr;
  check(cudnnCreate(&created), "starting");
  CudnnHandle handle(created);
  check(cudnnSetStream(created, stream), "starting");
  return handle;
}

/// Plans assume this alignment, and with less they would fault far from the cause.
inline void checkAlignment(const void *tensor) {
  constexpr uintptr_t vectorBytes = 16;
  if (reinterpret_cast<uintptr_t>(tensor) % vectorBytes != 0)
    throw RunError(text("cuDNN needs its tensors aligned to ", vectorBytes, " bytes"));
}

} // namespace acc::runtime::cuda
