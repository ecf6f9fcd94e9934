// Places for a script's tensors, which come and go.
#pragma once

#include "acc/Program/Program.h"
#include "acc/Support/Arithmetic.h"

namespace acc::runtime {

inline program::Space spaceOf(const program::State &state) {
  return state.isOffloaded ? program::Space::Host : program::Space::Arena;
}

/// Functions work at the bottom of a space, and tensors are kept from the top. The same requests
/// get the same offsets, so a loop soon repeats its placements.
class Allocator {
public:
  explicit Allocator(int64_t bytes)
      : capacity(bytes / program::tensorAlignment * program::tensorAlignment), gaps{{0, capacity}} {
  }

  static int64_t roomFor(int64_t bytes) {
    return roundUp(std::max<int64_t>(bytes, 1), program::tensorAlignment);
  }

  /// These two throw InputError if there is no room.
  program::Offset allocate(int64_t bytes);
  void keepForWork(int64_t bytes);
  void free(program::Offset offset, int64_t bytes);

private:
  [[noreturn]] void refuse(int64_t forWork, int64_t more) const;

  int64_t capacity, working = 0;
  /// The end of each, by its start.
  std::map<program::Offset, program::Offset> gaps;
};

} // namespace acc::runtime
