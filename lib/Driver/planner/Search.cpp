// Compiling every candidate would take too long. So a formula ranks them, the most promising are
// compiled and simulated, and each of those corrects the formula's idea of memory.
#include "planner/Search.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"
#include "acc/Target/Target.h"

#include "llvm/Support/FormatVariadic.h"

namespace acc {

namespace {

/// The search compiles about this many ops of the forward pass in all, within the limits below.
constexpr int64_t opBudget = 12'000;
constexpr int64_t fewestTrials = 2, mostTrials = 8;
/// More are allowed while none has fitted.
constexpr int64_t spareTrials = 3;
/// A device with less of the sequence would mostly wait for the others.
constexpr int64_t fewestPositions = 2048;

SmallVector<int64_t> divisorsOf(int64_t number) {
  SmallVector<int64_t> divisors;
  for (int64_t divisor = 1; divisor <= number; ++divisor)
    if (number % divisor == 0)
      divisors.push_back(divisor);
  return divisors;
}

bool hasPinnedAxes(const Mesh &mesh, ArrayRef<std::string> pins) {
  std::vector<std::string> axes = mesh.axisNames();
  return llvm::all_of(pins, [&](StringRef pin) {
    return llvm::all_of(llvm::split(pin.rsplit('=').second, ','), [&](StringRef axis) {
      return !llvm::is_contained({"dp", "fsdp", "tp", "cp", "ep"}, axis.trim()) ||
             llvm::is_contained(axes, axis.trim());
    });
  });
}

std::vector<Mesh> meshesFor(const ProgramOptions &options, const Workload &work,
                            const Hardware &hardware) {
  if (options.mesh)
    return {*options.mesh};
  std::vector<Mesh> meshes;
  int64_t devices = *options.devices;
  for (int64_t tp : divisorsOf(devices))
    for (int64_t pp : divisorsOf(devices / tp))
      for (int64_t cp : divisorsOf(work.sequence > 0 ? devices / tp / pp : 1))
        for (int64_t ep :
             divisorsOf(std::gcd(devices / tp / pp / cp, std::max<int64_t>(work.experts, 1))))
          for (int64_t left = devices / tp / pp / cp / ep; int64_t fsdp : divisorsOf(left)) {
            Mesh mesh{left / fsdp, fsdp, tp, pp, cp, ep};
            if (static_cast<double>(tp) <= hardware.devicesPerMachine &&
                pp <= std::max<int64_t>(work.layers, 1) && (tp > 1 || !options.sequenceParallel) &&
                (cp == 1 || work.sequence >= cp * fewestPositions) &&
                hasPinnedAxes(mesh, options.pins))
              meshes.push_back(mesh);
          }
  return meshes;
}

/// The counts that each leave a device fewer rows than the count before, and waste few.
SmallVector<int64_t> microBatchesFor(const ProgramOptions &options, const Workload &work) {
  if (options.gradAccumIsGiven || options.inference || work.hasBatchStatistics)
    return {options.gradAccum};
  int64_t rows = ceilDiv(*options.batchSize, options.mesh->dataRanks());
  SetVector<int64_t> counts(llvm::from_range, divisorsOf(rows));
  for (int64_t count = 1; count < rows; count *= 2)
    counts.insert(ceilDiv(rows, ceilDiv(rows, count)));
  return llvm::to_vector(counts);
}

/// A small gain is within the predictions' error, and plain replicas wait for each other least
/// often.
double doubtedSeconds(const Trial &trial) {
  constexpr double doubt = 1.03;
  bool isPlain =
      trial.options.strategy == "ddp" && trial.options.mesh->dp == *trial.options.devices;
  return trial.forecast.seconds * (isPlain ? 1 : doubt);
}

struct Candidate {
  ProgramOptions options;
  Estimate guess;
  /// Equal for those that divide the model alike.
  int64_t layout = 0;
  bool isOpen = true;
};

class Search {
public:
  Search(const ProgramOptions &given, const Workload &work, const Hardware &hardware,
         function_ref<Trial(const ProgramOptions &)> compile)
      : given(given), work(work), hardware(hardware), compile(compile) {
    for (const Mesh &mesh : meshesFor(given, work, hardware)) {
      ProgramOptions options = given;
      options.mesh = mesh;
      options.meshIsImplied = false;
      options.sequenceParallel = mesh.tp > 1;
      addStrategies(options);
      options.sequenceParallel = false;
      if (mesh.tp > 1 && !given.sequenceParallel)
        addStrategies(options);
    }
  }

  std::vector<Trial> run() && {
    int64_t budget =
        std::clamp(opBudget / std::max<int64_t>(work.ops, 1), fewestTrials, mostTrials);
    while (std::ssize(trials) < budget + (anyFits() ? 0 : spareTrials)) {
      Candidate *next = mostPromising();
      if (!next)
        break;
      learnFrom(*next, tryOut(next->options));
    }
    if (trials.empty())
      throw InputError(text("no mesh of ", *given.devices,
                            " devices has the axes that --shard and --sequence-parallel need"));
    // Finding the fewest blocks to recompute costs several trials' time.
    if (ProgramOptions fewer = trials.front().options;
        anyFits() && fewer.recompute != given.recompute && budget > fewestTrials) {
      fewer.recompute = "auto";
      tryOut(fewer);
    }
    return std::move(trials);
  }

private:
  void addStrategies(ProgramOptions options) {
    options.strategy = options.mesh->strategy();
    addVariants(options);
    if (options.mesh->dp == 1 || options.mesh->shards() > 1 || options.inference)
      return;
    for (const char *zero : {"zero1", "zero2"}) {
      options.strategy = zero;
      addVariants(options);
    }
  }

  /// Offloading is slow, so the formula ranks it last. It is for where nothing else fits.
  void addVariants(ProgramOptions options) {
    addSchedules(options);
    if (given.offloadIsGiven ||
        (!Target::of(given.arch).hasOwnMemory && given.offloadFolder.empty()))
      return;
    for (const char *what : {"optimizer", "params"}) {
      options.offload = what;
      if (!given.inference || options.offload == "params")
        addSchedules(options);
    }
  }

  void addSchedules(ProgramOptions options) {
    if (options.mesh->pp == 1 || given.inference || !given.pipelineSchedule.empty())
      return addMicroBatches(options);
    for (const char *schedule : pipelineSchedules) {
      options.pipelineSchedule = schedule;
      addMicroBatches(options);
    }
  }

  void addMicroBatches(ProgramOptions options) {
    ++layouts;
    SmallVector<std::string, 2> recomputations{given.recompute};
    if (!given.recomputeIsGiven && !given.inference)
      recomputations.emplace_back("blocks");
    for (int64_t count : microBatchesFor(options, work))
      for (const std::string &recompute : recomputations) {
        options.gradAccum = count;
        options.recompute = recompute;
        // With one micro-batch, it would be zero1 over again.
        if (options.strategy != "zero2" || count > 1)
          candidates.push_back({options, estimate(work, options, hardware), layouts});
      }
  }

  /// Keeps the trials in order, and of equal ones the earlier first.
  const Trial &tryOut(const ProgramOptions &options) {
    Trial trial = compile(options);
    auto place = llvm::find_if(trials, [&](const Trial &other) { return trial.beats(other); });
    return *trials.insert(place, std::move(trial));
  }

  bool anyFits() const { return llvm::any_of(trials, std::mem_fn(&Trial::fits)); }

  double &correctionOf(const Candidate &candidate) {
    return corrections[candidate.options.recompute != "none" ? 1 : 0];
  }

  double bytesOf(const Candidate &candidate) {
    return candidate.guess.stateBytes + correctionOf(candidate) * candidate.guess.activationBytes;
  }

  /// The fastest that should fit. If none should, and none has, the smallest.
  Candidate *mostPromising() {
    auto rank = [&](const Candidate &candidate) {
      double bytes = bytesOf(candidate);
      bool isOver = bytes > static_cast<double>(*given.memoryLimit);
      // Plans that differ from the tried ones teach more, and the formula is rough.
      double repeats = static_cast<double>(llvm::count_if(trials, [&](const Trial &trial) {
        return trial.fits() && trial.options.mesh == candidate.options.mesh;
      }));
      return std::pair(isOver, isOver ? bytes : candidate.guess.seconds * (1 + 0.1 * repeats));
    };
    Candidate *best = nullptr;
    for (Candidate &candidate : candidates)
      if (candidate.isOpen && (!best || rank(candidate) < rank(*best)))
        best = &candidate;
    return best && (!rank(*best).first || !anyFits()) ? best : nullptr;
  }

  void learnFrom(Candidate &tried, const Trial &trial) {
    tried.isOpen = false;
    if (!trial.refusal.empty())
      return closeWhatIsRefused(tried.options, trial.refusingPhase);
    constexpr double leastCorrection = 0.25;
    correctionOf(tried) = std::max((static_cast<double>(trial.peakBytes) - tried.guess.stateBytes) /
                                       std::max(tried.guess.activationBytes, 1.0),
                                   leastCorrection);
    for (Candidate &other : candidates)
      if (other.layout == tried.layout &&
          (trial.fits() ? other.guess.seconds >= tried.guess.seconds
                        : other.options.recompute == tried.options.recompute &&
                              other.options.gradAccum <= tried.options.gradAccum))
        other.isOpen = false;
  }

  /// A model refuses micro-batches at all, or a number of parts for its layers.
  void closeWhatIsRefused(const ProgramOptions &refused, StringRef phase) {
    for (Candidate &other : candidates)
      if (phase == "accumulate"  ? other.options.gradAccum > 1
          : refused.mesh->tp > 1 ? other.options.mesh->tp % refused.mesh->tp == 0
                                 : other.options.mesh == refused.mesh)
        other.isOpen = false;
  }

  const ProgramOptions &given;
  const Workload &work;
  const Hardware &hardware;
  function_ref<Trial(const ProgramOptions &)> compile;
  std::vector<Candidate> candidates;
  int64_t layouts = 0;
  /// Activations take this many times their estimate, without recomputation and with it.
  std::array<double, 2> corrections{1, 1};
  std::vector<Trial> trials;
};

} // namespace

bool Trial::beats(const Trial &other) const {
  auto rank = [](const Trial &trial) {
    return std::tuple(!trial.refusal.empty(), !trial.fits(),
                      trial.fits() ? doubtedSeconds(trial) : static_cast<double>(trial.peakBytes));
  };
  return rank(*this) < rank(other);
}

std::string Trial::flags() const {
  return text(
      "--mesh ", options.mesh->brief(),
      options.strategy.starts_with("zero") ? " --strategy " + options.strategy : "",
      options.sequenceParallel ? " --sequence-parallel" : "",
      options.gradAccum > 1 || options.mesh->pp > 1 ? text(" --grad-accum ", options.gradAccum)
                                                    : "",
      options.pipelineSchedule.empty() ? "" : " --pipeline-schedule " + options.pipelineSchedule,
      options.recompute != "none" ? " --recompute " + options.recompute : "",
      options.offload != "none" ? " --offload " + options.offload : "");
}

std::string Trial::whyBehind(const Trial &winner) const {
  if (!refusal.empty())
    return "refused: " + StringRef(refusal).split('\n').first.str();
  if (!fits())
    return text(formatBytes(peakBytes - *options.memoryLimit), " over the limit");
  const Forecast &best = winner.forecast;
  std::pair<double, StringRef> causes[]{
      {forecast.computing - best.computing, "computing"},
      {forecast.awaitingCollectives - best.awaitingCollectives, "waiting for collectives"},
      {forecast.awaitingStages - best.awaitingStages, "waiting for other stages"},
      {forecast.awaitingHost - best.awaitingHost, "waiting for the host's memory"}};
  auto [seconds, cause] = *std::ranges::max_element(causes);
  if (forecast.seconds <= best.seconds)
    return forecast.seconds < best.seconds ? "faster by too little to be sure of" : "no faster";
  return llvm::formatv("{0:F1}% slower: {1} more {2}", 100 * (forecast.seconds / best.seconds - 1),
                       formatSeconds(seconds), cause);
}

std::vector<Trial> searchPlans(const ProgramOptions &options, const Workload &work,
                               const Hardware &hardware,
                               function_ref<Trial(const ProgramOptions &)> compile) {
  std::vector<Trial> trials = Search(options, work, hardware, compile).run();
  const Trial &best = trials.front();
  if (!best.refusal.empty())
    throw InputError(best.refusal);
  if (!best.fits())
    throw InputError(text(
        "no plan fits in ", formatBytes(*options.memoryLimit), " on each device. The smallest, ",
        best.flags(), ", needs ", formatBytes(best.peakBytes), ", which is ", best.whyBehind(best),
        "; use more --devices", best.options.offload == "none" ? ", --offload" : "",
        options.mixedPrecision == "no" ? ", --mixed-precision bf16" : "", " or a smaller model"));
  return trials;
}

} // namespace acc
