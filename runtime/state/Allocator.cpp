#include "state/Allocator.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <ranges>

namespace acc::runtime {

program::Offset Allocator::allocate(int64_t bytes) {
  bytes = roomFor(bytes);
  for (auto &[start, end] : std::views::reverse(gaps)) {
    program::Offset offset = end - bytes;
    if (offset < std::max(start, working))
      continue;
    end = offset;
    if (offset == start)
      gaps.erase(offset);
    return offset;
  }
  refuse(working, bytes);
}

void Allocator::keepForWork(int64_t bytes) {
  if (bytes > working && (!gaps.contains(0) || gaps.at(0) < bytes))
    refuse(bytes, 0);
  working = bytes;
}

void Allocator::free(program::Offset offset, int64_t bytes) {
  program::Offset end = offset + roomFor(bytes);
  if (auto after = gaps.extract(end))
    end = after.mapped();
  auto next = gaps.lower_bound(offset);
  bool joinsBefore = next != gaps.begin() && std::prev(next)->second == offset;
  gaps[joinsBefore ? std::prev(next)->first : offset] = end;
}

void Allocator::refuse(int64_t forWork, int64_t more) const {
  int64_t kept = capacity + more;
  for (auto [start, end] : gaps)
    kept -= end - start;
  throw OutOfMemory(text("out of memory. Each device has ", formatBytes(capacity), ", and needs ",
                         formatBytes(kept), " for the script's tensors and ", formatBytes(forWork),
                         " to work in. --strategy fsdp and --offload lessen the first, and "
                         "--grad-accum and --recompute the second"));
}

} // namespace acc::runtime
