#include "train/Adaptation.h"

#include "acc/Program/Isolation.h"
#include "train/Specialise.h"

#include <iterator>
#include <utility>

namespace acc::runtime {
namespace {

class Adaptation {
public:
  Adaptation(Job &job, const Invocation &invocation)
      : job(job), placement(job.placement()), invocation(invocation),
        name(invocation.executable.filename()) {}

  std::unique_ptr<RunPlan> lead() {
    flags = flagsForMachine(invocation.compiled, placement);
    std::unique_ptr<RunPlan> plan;
    try {
      plan = prepare();
    } catch (const NoCompiler &) {
      if (flags.empty())
        throw;
      std::string wanted = shellCommand(std::exchange(flags, {}));
      plan = prepare();
      job.say(name, ": note: there is no acc-compile to specialise the program for ", wanted,
              ", so it runs as compiled for ", invocation.compiled.arch);
    }
    // A decomposition makes library calls of its own.
    while (decomposeRefused(*plan))
      plan = prepare();
    job.broadcast(join(flags, " "));
    return plan;
  }

  std::unique_ptr<RunPlan> follow() {
    std::istringstream words(job.broadcast(""));
    flags.assign(std::istream_iterator<std::string>(words), {});
    std::unique_ptr<RunPlan> plan = prepare();
    for (const Refusal &refusal : examine(*plan, plan->functions()))
      throw InputError(
          text(refusal.reason, ", unlike that of rank 0; compile with --decompose ", refusal.kind));
    return plan;
  }

private:
  std::unique_ptr<RunPlan> prepare() const {
    auto plan =
        std::make_unique<RunPlan>(invocation.compiled, flags.empty(), placement.ranks,
                                  placement.rank, invocation.options, [&](const Dims &dims) {
                                    return specialise(*invocation.bundle, invocation.executable,
                                                      placement.ranks, dims, flags);
                                  });
    if (placement.checksMachine())
      checkMachine(plan->program(), plan->functions(), placement);
    return plan;
  }

  /// Whether there was something to decompose.
  bool decomposeRefused(const RunPlan &plan) {
    std::vector<Refusal> refusals = examine(plan, plan.functionsOfAllStages());
    for (const Refusal &refusal : refusals) {
      std::string flag = "--decompose=" + refusal.kind;
      if (std::ranges::count(flags, flag) > 0)
        throw RunError(text(refusal.reason, ", and acc-compile has not decomposed it"));
      flags.push_back(flag);
      job.say(name, refusal.isFault ? ": warning: " : ": note: ", refusal.notice());
    }
    return !refusals.empty();
  }

  /// On a device of this rank alone, with room for one call.
  std::vector<Refusal> examine(const RunPlan &plan, const Functions &functions) const {
    if (plan.samples().empty())
      return {};
    program::Function room;
    for (const program::Function *function : functions)
      room.arenaBytes =
          std::max(room.arenaBytes, program::isolationBytes(*function, plan.program().mesh));
    Placement alone{.localRank = placement.localRank};
    return openDevice({}, {&room}, alone, nullptr)->examine(functions, plan.samples());
  }

  Job &job;
  const Placement &placement;
  const Invocation &invocation;
  std::string name;
  /// For acc-compile, besides the ranks and the sizes.
  std::vector<std::string> flags;
};

} // namespace

std::unique_ptr<RunPlan> adaptToMachine(Job &job, const Invocation &invocation) {
  Adaptation adaptation(job, invocation);
  return job.leads() ? adaptation.lead() : adaptation.follow();
}

} // namespace acc::runtime
