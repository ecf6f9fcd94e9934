// The tensors of one comparison, which are made and judged on the host.
#pragma once

#include "Libraries.h"

#include <functional>
#include <random>

namespace acc::runtime::cuda {

/// What is wrong; nothing if all is well.
using Finding = std::optional<std::string>;
using Numbers = std::vector<double>;

/// Elements as memory holds them, and back.
std::vector<std::byte> encode(const Numbers &numbers, program::DType type);
Numbers decode(std::span<const std::byte> bytes, program::DType type);

/// The largest error that rounding to the type explains, as a share of a tensor's largest element.
double toleranceOf(program::DType type);

/// Finds fault if an element is off by more than `tolerance` times the largest one wanted.
Finding compareNumbers(const Numbers &got, const Numbers &wanted, double tolerance,
                       std::string_view what);

class Bench {
public:
  // NOLINTNEXTLINE(bugprone-random-generator-seed): a verdict must repeat.
  Bench(Libraries &libraries, cudaStream_t stream) : libraries(libraries), stream(stream) {}

  /// The same in every run.
  Numbers random(int64_t count, double least = -1, double limit = 1);

  /// These round to the type.
  program::Address add(const Numbers &numbers, program::DType type);
  void write(program::Address tensor, const Numbers &numbers, program::DType type);
  /// It holds NaN, or -1, until something is written.
  program::Address addResult(int64_t count, program::DType type);
  Numbers read(program::Address tensor, int64_t count, program::DType type) const;

  /// Takes all tensors to the GPU, lets `enqueue` put work on the stream, and brings them back.
  void run(const std::function<void(std::byte *arena)> &enqueue, int64_t spareBytes = 0);
  /// The same for a library call, which gets a workspace.
  void call(decltype(program::Instruction::action) action, int64_t workspaceBytes);

private:
  Libraries &libraries;
  cudaStream_t stream;
  std::vector<std::byte> image;
  std::mt19937_64 generator;
};

} // namespace acc::runtime::cuda
