#include "Kernels.h"

#include "acc/Support/Text.h"

namespace acc::runtime::cuda {

Kernels::Kernels(std::span<const program::Kernel> sources, std::byte *arena, cudaStream_t stream)
    : sources(sources), arena(arena), stream(stream) {
  loaded.reserve(sources.size());
  for (const program::Kernel &source : sources)
    loaded.push_back(load(source));
}

Kernels::Loaded Kernels::load(const program::Kernel &source) {
  std::string activity = text("loading kernel ", source.name);
  std::string ptx(source.code.begin(), source.code.end()); // The driver needs the final zero.
  cudaLibrary_t library = nullptr;
  check(cudaLibraryLoadData(&library, ptx.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0),
        activity);
  Loaded kernel;
  kernel.library.reset(library);
  check(cudaLibraryGetKernel(&kernel.entry, library, source.name.c_str()), activity);

  // Loading is lazy. Asking about the kernel completes it now, rather than inside the capture.
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel.entry), activity);
  return kernel;
}

void Kernels::enqueue(const program::Launch &launch) const {
  // CUDA takes the address of each argument, and copies the values during the call.
  size_t count = launch.arguments.size();
  std::vector<std::byte *> values(count);
  std::vector<void *> addresses(count);
  for (size_t index = 0; index < count; ++index) {
    values[index] = arena + launch.arguments[index];
    addresses[index] = static_cast<void *>(&values[index]);
  }
  const program::Kernel &source = sources[launch.kernel];
  // A batched kernel's one parameter is the whole array, which starts where the first value does.
  check(cudaLaunchKernel(loaded[launch.kernel].entry, dim3(source.blocks, source.instances),
                         dim3(source.threads), addresses.data(), 0, stream),
        text("launching kernel ", source.name));
}

} // namespace acc::runtime::cuda
