// What the controller tells a rank.
#pragma once

#include "acc/Program/Program.h"

namespace acc::runtime {

/// It is followed by `bytes` of payload. Where a command has an answer, that is a size and then the
/// bytes.
struct Command {
  enum Kind : uint8_t {
    /// Answers with the size of the arena, as text.
    Measure,
    /// At `address`. The payload is written; or `count` bytes are zeroed, or are the answer.
    Write,
    Clear,
    Read,
    /// Fills state number `count` of `function`, at `address`, from the request::FileSlice in the
    /// payload. Answers with nothing if it has, and else with the reason.
    Fill,
    /// The payload is a list of `Extent`, and `count` numbers the snapshot. They answer likewise.
    Save,
    Restore,
    /// The payload is the program of `function`. Answers with its refusals, in JSON.
    Load,
    Unload,
    /// The payload is the address of each state of `function`. That makes `binding`.
    Bind,
    Unbind,
    /// The payload is a feed for `binding`. Rank 0 answers with any early results, and then with
    /// the whole fetch.
    Call,
    PrepareAndCall,
    /// The payload is a path for the trace. Answers with the rank's report.
    Profile,
    /// As in request::Observe. The second answers with the rank's part.
    StartObserving,
    StopObserving,
  };
  Kind kind = Measure;
  int64_t function = 0, binding = 0;
  program::Address address;
  int64_t count = 0, bytes = 0;
  /// For a relay.
  int64_t rank = 0;
};

struct Extent {
  program::Address address;
  int64_t bytes = 0;
};

} // namespace acc::runtime
