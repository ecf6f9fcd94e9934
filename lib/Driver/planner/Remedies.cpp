#include "planner/Remedies.h"

#include "acc/Support/Text.h"

#include <bit>
#include <set>

namespace acc {

namespace {

/// A change of flags.
struct Remedy {
  std::string flags;
  std::function<void(ProgramOptions &)> apply;
};

/// Those that the options have not used up, the cheapest first.
std::vector<Remedy> remediesFor(const ProgramOptions &options, const MemoryPlan &plan) {
  std::vector<Remedy> remedies;
  if (options.mesh && options.mesh->dp > 1) {
    Mesh sharded = *options.mesh;
    sharded.fsdp *= std::exchange(sharded.dp, 1);
    bool isAlone = sharded.fsdp == sharded.devices();
    remedies.push_back(
        {isAlone ? "--strategy fsdp" : "--mesh " + sharded.str(), [=](ProgramOptions &other) {
           other.mesh = sharded;
           other.strategy = isAlone ? "fsdp" : other.strategy;
         }});
  }
  if (!options.inference) {
    int64_t replicas = options.mesh ? options.mesh->dataRanks() : 1;
    int64_t activations = plan.kinds.lookup("activations");
    int64_t room = *options.memoryLimit - (plan.peakBytes - activations);
    auto parts = std::bit_ceil<uint64_t>(room > 0 ? ceilDiv(2 * activations, room) : 1 << 30);
    int64_t most = ceilDiv(*options.batchSize, replicas);
    int64_t likely = std::min(options.gradAccum * static_cast<int64_t>(parts), most);
    if (options.recompute != "auto")
      remedies.push_back(
          {"--recompute auto", [](ProgramOptions &other) { other.recompute = "auto"; }});
    for (int64_t count : std::set{likely, most})
      if (count > options.gradAccum)
        remedies.push_back({text("--grad-accum ", count),
                            [=](ProgramOptions &other) { other.gradAccum = count; }});
  }
  auto offload = [&](const std::string &what) {
    remedies.push_back({"--offload " + what, [=](ProgramOptions &other) { other.offload = what; }});
  };
  if (options.offload == "none" && !options.inference)
    offload("optimizer");
  if (options.offload != "params")
    offload("params");
  return remedies;
}

bool areAlternatives(const std::string &flags, const std::string &others) {
  return StringRef(flags).split(' ').first == StringRef(others).split(' ').first;
}

} // namespace

std::string explainRefusal(const ProgramOptions &options, const MemoryPlan &plan,
                           PeakFinder peakUnder) {
  int64_t limit = *options.memoryLimit;
  std::string refusal =
      text("the plan needs ", formatBytes(plan.peakBytes), " on each device (",
           formatBytes(plan.stateBytes), " of state), and --memory-limit is ", formatBytes(limit));
  auto offer = [](const std::string &flags, int64_t peak) {
    return text("\n  ", flags, "  (", formatBytes(peak), ")");
  };

  std::string offers;
  std::vector<Remedy> usable;
  std::string lastOffered;
  for (Remedy &remedy : remediesFor(options, plan)) {
    if (areAlternatives(remedy.flags, lastOffered))
      continue;
    ProgramOptions other = options;
    remedy.apply(other);
    std::optional<int64_t> peak = peakUnder(other);
    if (peak && *peak <= limit)
      offers += offer(lastOffered = remedy.flags, *peak);
    if (peak)
      usable.push_back(std::move(remedy));
  }
  if (!offers.empty())
    return text(refusal, "; it fits with one of:", offers);

  // Then together, keeping each that helps.
  ProgramOptions combined = options;
  std::vector<std::string> flags;
  int64_t least = plan.peakBytes;
  for (const Remedy &remedy : usable) {
    ProgramOptions other = combined;
    remedy.apply(other);
    int64_t peak = peakUnder(other).value_or(least);
    // Recomputing may pay only once the state is out of the way, and `auto` does no more than
    // needed.
    if (peak >= least && other.recompute == combined.recompute)
      continue;
    std::erase_if(flags,
                  [&](const std::string &used) { return areAlternatives(used, remedy.flags); });
    flags.push_back(remedy.flags);
    combined = other;
    least = peak;
    if (peak <= limit)
      return text(refusal, "; it fits with:", offer(join(flags, " "), peak));
  }
  return text(refusal,
              flags.empty()
                  ? ""
                  : text("; with ", join(flags, " "), " it still needs ", formatBytes(least)),
              "; use more --devices with --strategy fsdp, or a smaller --batch-size",
              options.mixedPrecision == "no" ? ", or --mixed-precision bf16" : "");
}

} // namespace acc
