#include "Configure.h"

#include "Program.h"
#include "acc/Program/Bundle.h"
#include "acc/Program/Program.h"
#include "acc/Support/Text.h"

#include "acc/Target/Mesh.h"
#include <algorithm>
#include <iostream>

namespace acc::launch {

using config::Subject;

/// Warns if the config would have given another batch than the executable has.
static void compareBatch(config::Settings &settings, const program::Bundle &bundle,
                         const config::FlagValues &compiled, int64_t ranks) {
  program::Program program = program::deserialize(bundle.get(program::section::program));
  int64_t dataRanks = ranks > 0 ? ranks : program.devices();
  for (const program::MeshAxis &axis : program.mesh)
    if (!dividesBatch(axis.name))
      dataRanks = std::max<int64_t>(dataRanks / axis.size, 1);
  config::BatchRule::Batch batch = settings.batch.apply(dataRanks, 0);
  const std::string &rows = compiled.at("--batch-size");
  const std::string &steps = compiled.at("--grad-accum");
  if (text(batch.rows) != rows || text(batch.steps) != steps)
    settings.warnings.push_back(text(settings.batch.source, " asks for a batch of ", batch.sum,
                                     ", but the executable was compiled with --batch-size=", rows,
                                     " and --grad-accum=", steps, "; give that to acc-compile"));
}

static void show(const config::Settings &settings, bool explains) {
  settings.report("acc-launch", explains);
  if (explains)
    std::cerr << settings.explain();
}

void configure(const config::Config &config, const FlagParser &parser, JobRequest &job,
               ScriptRequest &script) {
  bool explains = std::ranges::count(script.flags, "--explain") > 0;
  if (script.isModule || isScript(job.command[0])) {
    config::Settings settings = config.resolve(Subject::Script);
    settings.apply(parser);
    return show(settings, explains);
  }
  // A script's ranks are the bare runtime, and their launcher has been told everything.
  if (job.command.size() > 1 && job.command[1] == runtime::serveFlag)
    return;

  program::Bundle bundle(findProgram(job.command[0]));
  std::vector<std::string> stored = bundle.words(program::section::flags);
  config::FlagValues compiled = config::flagValues(stored);
  config::Settings settings = config.resolve(Subject::Executable, compiled);
  settings.apply(parser);
  if (!settings.batch.isEmpty())
    compareBatch(settings, bundle, compiled, job.ranks);
  show(settings, explains);

  std::vector<std::string> defaults = settings.runFlags();
  job.command.insert(job.command.begin() + 1, defaults.begin(), defaults.end());
  // A flag that only repeats what was compiled does no harm.
  std::erase_if(script.flags, [&](const std::string &flag) {
    return flag == "--explain" || std::ranges::count(stored, flag) > 0;
  });
}

} // namespace acc::launch
