#include "Frames.h"

namespace acc {

namespace {

/// A frame of one micro-batch, from its first entry in the timetable to its last.
struct Stay {
  int64_t frame = 0, turn = 0, bytes = 0, first = 0, last = 0, offset = 0;
};

std::vector<Stay> staysOf(ArrayRef<FrameKind> frames, ArrayRef<TaskRun> timetable, int64_t turns) {
  std::map<TaskRun, int64_t> begins, ends;
  for (auto [time, entry] : llvm::enumerate(timetable)) {
    begins.try_emplace(entry, time);
    ends[entry] = static_cast<int64_t>(time);
  }
  std::vector<Stay> stays;
  for (int64_t turn = 0; turn < turns; ++turn)
    for (auto [index, frame] : llvm::enumerate(frames)) {
      Stay &stay = stays.emplace_back(
          Stay{static_cast<int64_t>(index), turn, frame.bytes, begins[{frame.writer, turn}]});
      for (int64_t reader : frame.readers)
        stay.last = std::max(stay.last, ends[{reader, turn}]);
    }
  return stays;
}

} // namespace

FramePlan planFrames(ArrayRef<FrameKind> frames, ArrayRef<TaskRun> timetable, int64_t turns) {
  std::vector<Stay> stays = staysOf(frames, timetable, turns);
  std::ranges::sort(stays, {}, [](const Stay &x) { return std::tuple(-x.bytes, x.turn, x.frame); });
  FramePlan plan{Dims(stays.size()), 0, Dims(frames.size())};
  // Largest first, each in the lowest gap.
  std::vector<SmallVector<const Stay *>> present(timetable.size());
  for (Stay &stay : stays) {
    std::set<std::pair<int64_t, int64_t>> taken;
    for (int64_t time = stay.first; time <= stay.last; ++time) {
      for (const Stay *other : present[time])
        taken.emplace(other->offset, other->bytes);
      present[time].push_back(&stay);
    }
    for (auto [offset, bytes] : taken)
      if (offset < stay.offset + stay.bytes)
        stay.offset = std::max(stay.offset, offset + bytes);
    plan.offsets[stay.turn * frames.size() + stay.frame] = stay.offset;
    plan.bytes = std::max(plan.bytes, stay.offset + stay.bytes);
  }

  auto bytesAt = [](ArrayRef<const Stay *> all) {
    return llvm::sum_of(llvm::map_range(all, std::mem_fn(&Stay::bytes)), int64_t{0});
  };
  for (const Stay *stay : *std::ranges::max_element(present, {}, bytesAt))
    ++plan.countsAtPeak[stay->frame];
  return plan;
}

} // namespace acc
