// Where the compute thread's time goes, for ACC_CPU_PROFILE.
#pragma once

#include "acc/Program/Program.h"

#include <chrono>
#include <unordered_map>

namespace acc::runtime::cpu {

class Profile {
public:
  using Duration = std::chrono::duration<double, std::milli>;

  void add(const program::Instruction &instruction, Duration time) { times[&instruction] += time; }

  /// Forgets the first step, which also pays for page faults and for oneDNN's code generation.
  void endStep();

  /// Milliseconds a step by kind of instruction, by kernel or shape, and by source node.
  std::string report(const program::Function &function) const;

private:
  std::unordered_map<const program::Instruction *, Duration> times;
  int64_t steps = 0;
};

} // namespace acc::runtime::cpu
