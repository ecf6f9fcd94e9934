// NVIDIA's libraries are the user's. The runtime starts without them, so that it can say what is
// missing. Each call is bound when it is first made.
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"
#include "device/Device.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>

namespace acc::runtime {

void loadLibraries() {
  constexpr int major = CUDART_VERSION / 1000;
  for (const std::string &name :
       {text("libcudart.so.", major), text("libcublasLt.so.", major), text("libnvrtc.so.", major),
        text("libcudnn.so.9"), text("libnccl.so.2")})
    if (!::dlopen(name.c_str(), RTLD_LAZY | RTLD_GLOBAL))
      throw InputError(
          text("cannot load NVIDIA's libraries: ",
               ::dlerror(), // NOLINT(concurrency-mt-unsafe): glibc's is for each thread.
               ". Install acc beside a PyTorch for CUDA 12 or 13, or name their folder in "
               "LD_LIBRARY_PATH"));
}

} // namespace acc::runtime
