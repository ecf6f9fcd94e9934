// The loop nest that stored values need, and when one nest can serve several.
#pragma once

#include "acc/IR/Step.h"

namespace acc {

struct Domain {
  /// The elements that the loops visit.
  int64_t count = 0;
  /// The length of a row, if rows are reduced or taken in chunks.
  int64_t columns = 0;
  /// How many rows make one partial reduction of the columns.
  int64_t chunk = 0;
  bool reducesRows = false;
  /// Each element has a loop of its own over what it reduces.
  bool reducesSerially = false;
  bool standsAlone = false;

  static Domain of(Value value);
  /// The nest that also serves `other`, if there is one.
  std::optional<Domain> with(const Domain &other) const;
};

} // namespace acc
