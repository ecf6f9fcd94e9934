// A planned step, played through with the cost model on a described machine.
#pragma once

#include "acc/Target/Hardware.h"

#include "acc/IR/Step.h"

namespace acc {

/// A prediction. The parts are those of the stage that computes longest, and add up to `seconds`.
struct Forecast {
  std::string hardware;
  double seconds = 0;
  double computing = 0, awaitingCollectives = 0, awaitingStages = 0, awaitingHost = 0;
};

/// One run of an op. An await has none.
struct Span {
  enum class Lane : uint8_t { Compute, Communication, FromHost, ToHost };
  int64_t stage = 0;
  Lane lane = Lane::Compute;
  Operation *op = nullptr;
  double start = 0, end = 0;
};

/// `module` has been through the whole pipeline. Throws RunError if its stages would wait for each
/// other forever.
Forecast simulate(ModuleOp module, const Hardware &hardware,
                  function_ref<void(const Span &)> record = nullptr);

/// "1.25 ms".
std::string formatSeconds(double seconds);

} // namespace acc
