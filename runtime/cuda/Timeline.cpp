#include "Timeline.h"

namespace acc::runtime::cuda {

Timeline::Timeline(const program::Function &function, cudaStream_t computeStream)
    : function(function), computeStream(computeStream) {
  Stream idle = createStream(Priority::Urgent);
  origin.record(idle.get());
  origin.wait();
  originOnHost = Moment::clock::now();
  start.record(computeStream);
}

void Timeline::time(const program::Instruction &instruction, cudaStream_t stream,
                    const std::function<void()> &enqueue) {
  const Marks &added = marks.emplace_back(Marks{&instruction});
  added.start.record(stream);
  enqueue();
  added.end.record(stream);
}

TimedCall Timeline::result() const {
  auto onHost = [&](const Timestamp &mark) {
    std::chrono::duration<double> elapsed(mark.secondsSince(origin));
    return originOnHost + std::chrono::duration_cast<Moment::duration>(elapsed);
  };
  TimedCall call{&function, onHost(start), onHost(end)};
  for (const Marks &pair : marks)
    call.instructions.push_back({pair.instruction, onHost(pair.start), onHost(pair.end)});
  return call;
}

} // namespace acc::runtime::cuda
