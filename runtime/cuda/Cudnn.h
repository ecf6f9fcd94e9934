// What all users of cuDNN's front end need. It is slow to compile, so no header includes this one.
#pragma once

#include "LibraryCall.h"
#include "Versions.h"
#include "acc/Support/Text.h"

#include <cudnn_frontend.h>

namespace acc::runtime::cuda {

namespace fe = cudnn_frontend;

inline void check(cudnnStatus_t status, std::string_view activity) {
  if (status != CUDNN_STATUS_SUCCESS)
    throw RunError(text("cuDNN failed while ", activity, ": ", cudnnGetErrorString(status)));
}

/// cuDNN's message may run over many lines.
inline std::string briefly(fe::error_t status) {
  constexpr size_t mostLetters = 300;
  std::string message = status.get_message();
  return message.substr(0, std::min(message.find('\n'), mostLetters));
}

inline void check(fe::error_t status, std::string_view activity) {
  if (status.is_bad())
    throw LibraryFailure(text("cuDNN failed while ", activity, ": ", briefly(status)));
}

/// For a step of planning.
inline void declineUnless(fe::error_t status, std::string_view subject) {
  if (status.is_bad())
    throw Declined(
        text("cuDNN ", cudnnVersion(), " declines ", subject, " (", briefly(status), ')'));
}

using CudnnHandle = Owned<cudnnHandle_t, cudnnDestroy>;

inline CudnnHandle openCudnn(cudaStream_t stream) {
  cudnnHandle_t created = nullptr;
  check(cudnnCreate(&created), "starting");
  CudnnHandle handle(created);
  check(cudnnSetStream(created, stream), "starting");
  return handle;
}

/// Plans assume this of their tensors. With less they would fault far from the cause, or be wrong.
inline constexpr int64_t cudnnAlignment = 16;

inline void requireAlignment(program::Offset tensor) {
  if (tensor % cudnnAlignment != 0)
    throw Declined(text("cuDNN needs its tensors aligned to ", cudnnAlignment, " bytes"));
}

} // namespace acc::runtime::cuda
