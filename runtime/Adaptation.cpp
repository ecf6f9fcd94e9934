#include "Adaptation.h"

#include "Specialise.h"
#include "acc/Program/Isolation.h"

#include <iterator>
#include <utility>

namespace acc::runtime {
namespace {

class Adaptation {
public:
  Adaptation(Job &job, const Invocation &invocation)
      : job(job), placement(job.placement()), invocation(invocation),
        name(invocation.executable.filename()) {}

  std::unique_ptr<Agenda> lead() {
    flags = flagsForMachine(invocation.compiled, placement);
    std::unique_ptr<Agenda> agenda;
    try {
      agenda = prepare();
    } catch (const NoCompiler &) {
      if (flags.empty())
        throw;
      std::string wanted = shellCommand(std::exchange(flags, {}));
      agenda = prepare();
      job.say(name, ": note: there is no acc-compile to specialise the program for ", wanted,
              ", so it runs as compiled for ", invocation.compiled.arch);
    }
    // A decomposition makes library calls of its own.
    while (decomposeRefused(*agenda))
      agenda = prepare();
    job.broadcast(join(flags, " "));
    return agenda;
  }

  std::unique_ptr<Agenda> follow() {
    std::istringstream words(job.broadcast(""));
    flags.assign(std::istream_iterator<std::string>(words), {});
    std::unique_ptr<Agenda> agenda = prepare();
    for (const Refusal &refusal : examine(*agenda, agenda->functions()))
      throw InputError(
          text(refusal.reason, ", unlike that of rank 0; compile with --decompose ", refusal.kind));
    return agenda;
  }

private:
  std::unique_ptr<Agenda> prepare() const {
    auto agenda =
        std::make_unique<Agenda>(invocation.compiled, flags.empty(), placement.ranks,
                                 placement.rank, invocation.options, [&](const Dims &dims) {
                                   return specialise(*invocation.bundle, invocation.executable,
                                                     placement.ranks, dims, flags);
                                 });
    if (placement.checksMachine())
      checkMachine(agenda->program(), agenda->functions(), placement);
    return agenda;
  }

  /// Whether there was something to decompose.
  bool decomposeRefused(const Agenda &agenda) {
    std::vector<Refusal> refusals = examine(agenda, agenda.functionsOfAllStages());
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
  std::vector<Refusal> examine(const Agenda &agenda, const Functions &functions) const {
    if (agenda.samples().empty())
      return {};
    program::Function room;
    for (const program::Function *function : functions)
      room.arenaBytes =
          std::max(room.arenaBytes, program::isolationBytes(*function, agenda.program().mesh));
    Placement alone{.localRank = placement.localRank};
    return openDevice({}, {&room}, alone, nullptr)->examine(functions, agenda.samples());
  }

  Job &job;
  const Placement &placement;
  const Invocation &invocation;
  std::string name;
  /// For acc-compile, besides the ranks and the sizes.
  std::vector<std::string> flags;
};

} // namespace

std::unique_ptr<Agenda> adaptToMachine(Job &job, const Invocation &invocation) {
  Adaptation adaptation(job, invocation);
  return job.leads() ? adaptation.lead() : adaptation.follow();
}

} // namespace acc::runtime
