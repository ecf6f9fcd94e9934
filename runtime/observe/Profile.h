// Where a rank's time goes. A back end only says when each instruction ran.
#pragma once

#include "acc/Program/Program.h"

#include <chrono>
#include <unordered_map>

namespace acc::runtime {

using Moment = std::chrono::steady_clock::time_point;

/// When an instruction other than a repeat ran: a collective on the communication stream, and any
/// other on the compute stream.
struct TimedInstruction {
  const program::Instruction *instruction = nullptr;
  Moment start, end;
};

struct TimedCall {
  const program::Function *function = nullptr;
  Moment start, end;
  std::vector<TimedInstruction> instructions;
};

/// "kernel", "matmul", "await" and so on.
std::string_view kindOf(const program::Instruction &instruction);
/// The kind, with a kernel's name or a library call's sizes.
std::string describe(const program::Instruction &instruction, const program::Function &function);

/// Its memory does not grow with the length of the run.
class Profile {
public:
  /// Unless `timesEveryCall`, only each function's first calls are timed.
  explicit Profile(bool timesEveryCall) : timesEveryCall(timesEveryCall) {}

  /// To be asked once before each call: whether to time it, and then `add` it.
  bool admit(const program::Function &function);
  void add(TimedCall call);

  /// Each function's first calls.
  const std::vector<TimedCall> &keptCalls() const { return kept; }

  /// The function whose calls, timed or not, have taken the longest. Null if none was timed.
  const program::Function *busiest() const;

  /// Milliseconds a call by kind of instruction, by kernel or shape, and by source node.
  std::string report(const program::Function &function) const;

private:
  struct Total {
    std::chrono::duration<double> time{};
    int64_t runs = 0;
  };
  struct History {
    int64_t admitted = 0, added = 0, keptInstructions = 0;
    /// Without the first call once there is a second: it also pays for page faults and planning.
    Total calls;
    std::unordered_map<const program::Instruction *, Total> instructions;
  };

  bool timesEveryCall;
  std::map<const program::Function *, History> histories;
  std::vector<TimedCall> kept;
};

} // namespace acc::runtime
