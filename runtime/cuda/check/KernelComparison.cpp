#include "Kernels.h"
#include "check/Comparisons.h"
#include "device/Pages.h"

#include <cmath>
#include <list>

namespace acc::runtime::cuda {

using program::DType;

Finding compare(const program::KernelSample &sample, Bench &bench, cudaStream_t stream) {
  std::vector<program::Address> onGpu;
  // Pages are as well aligned as the CPU's kernel assumes.
  std::list<Pages> pages;
  std::vector<void *> onCpu;
  auto addToCpu = [&](int64_t bytes) {
    onCpu.push_back(pages.emplace_back(bytes).data());
    return pages.back().data();
  };
  for (auto [type, count] : sample.inputs) {
    bool isInteger = type == DType::I32 || type == DType::I64;
    Numbers numbers = bench.random(count, 0.1, isInteger ? 6.5 : 1);
    for (double &number : numbers)
      number = isInteger || type == DType::Bool ? std::round(number) : number;
    onGpu.push_back(bench.add(numbers, type));
    std::ranges::copy(encode(numbers, type), addToCpu(count * program::byteSize(type)));
  }
  for (auto [type, count] : sample.results) {
    onGpu.push_back(bench.addResult(count, type));
    addToCpu(count * program::byteSize(type));
  }

  program::Launch launch;
  for (int64_t instance = 0; instance < sample.onGpu.instances; ++instance)
    launch.arguments.insert(launch.arguments.end(), onGpu.begin(), onGpu.end());
  std::optional<Kernels> loaded;
  bench.run([&](std::byte *arena) {
    loaded.emplace(std::span(&sample.onGpu, 1), arena, stream).enqueue(launch);
  });
  KernelCode(std::span(&sample.onCpu, 1))[0](onCpu.data(), 0, 1);

  size_t argument = sample.inputs.size();
  for (auto [type, count] : sample.results) {
    std::span wanted(static_cast<std::byte *>(onCpu[argument]), count * program::byteSize(type));
    if (Finding finding = compareNumbers(bench.read(onGpu[argument++], count, type),
                                         decode(wanted, type), toleranceOf(type), "a result"))
      return finding;
  }
  return std::nullopt;
}

} // namespace acc::runtime::cuda
