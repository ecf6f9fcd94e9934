// When each instruction of one call ran on the GPU.
#pragma once

#include "Timing.h"
#include "observe/Profile.h"

namespace acc::runtime::cuda {

/// Marks are queued with the work, so the host waits for nothing until it asks for the result.
class Timeline {
public:
  /// Relates the GPU's clock to the host's, and waits for an idle stream of its own to do so.
  Timeline(const program::Function &function, cudaStream_t computeStream);

  /// Puts marks on the stream before and after what `enqueue` puts there.
  void time(const program::Instruction &instruction, cudaStream_t stream,
            const std::function<void()> &enqueue);
  void markEnd() const { end.record(computeStream); }

  /// Waits for the call.
  TimedCall result() const;

private:
  struct Marks {
    const program::Instruction *instruction;
    Timestamp start, end;
  };

  const program::Function &function;
  cudaStream_t computeStream;
  Timestamp origin, start, end;
  Moment originOnHost;
  std::vector<Marks> marks;
};

} // namespace acc::runtime::cuda
