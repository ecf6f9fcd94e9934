// The check of a machine, the first time that a program asks something new of it.
//
// ACC_GPU_CHECK=all checks every kind of call and kernel, anew, and lists the verdicts. With `off`
// nothing new is compared, and the libraries are only asked whether they take the calls.
#pragma once

#include "Collectives.h"
#include "check/Verdicts.h"

#include <set>

namespace acc::runtime::cuda {

class Examination {
public:
  /// One that `speaks` tells the user what it does. Throws InputError.
  Examination(Libraries &libraries, std::byte *arena, cudaStream_t stream, bool speaks);

  /// As Device::examine.
  std::vector<Refusal> run(const Functions &functions,
                           std::span<const program::KernelSample> samples);

  /// The network may be another in each job, so this verdict is not kept. Every rank must take
  /// part, whatever ACC_GPU_CHECK says. Throws RunError.
  void checkCollectives(Collectives &collectives, int64_t rank);

private:
  enum class Scope : uint8_t { Off, Used, All };

  void checkKernels(const Functions &functions, std::span<const program::KernelSample> samples);
  void checkUsualCalls();
  std::string summarize() const;
  /// `room` has the call's bytes in isolation.
  std::optional<Refusal> checkCall(const program::Instruction &call, std::byte *room);
  Finding compareSmallVersions(const program::Instruction &call);
  /// From the verdicts, or else by trying.
  Finding ask(const std::string &question, const std::function<Finding()> &attempt);

  Libraries &libraries;
  std::byte *arena;
  cudaStream_t stream;
  Scope scope = Scope::Used;
  bool speaks;
  std::string machine;
  Verdicts verdicts;
  std::set<std::string> askedAnew;
};

/// A call of each kind that models commonly make on a GPU of this capability.
std::vector<program::Instruction> usualCalls(int capability);

} // namespace acc::runtime::cuda
