#include "checkpoint/Start.h"

#include "checkpoint/CheckpointFolder.h"
#include "checkpoint/Replacement.h"
#include "job/SharedFolder.h"
#include "observe/Metrics.h"

namespace fs = std::filesystem;

namespace acc::runtime {
namespace {

bool holdsModel(const fs::path &out) {
  std::error_code missing;
  return fs::exists(out / "model.safetensors", missing) && !isBeingReplaced(out);
}

class Chooser {
public:
  Chooser(Job &job, const RunPlan &plan, const Options &options, const Recipe &recipe)
      : job(job), plan(plan), options(options), recipe(recipe),
        folder(CheckpointFolder::ofRun(options.out)), out(options.out) {}

  Start run(InputScan &scan) && {
    if (options.overwrite)
      return std::move(*this).goOnReplacing(scan);
    findWholeCheckpoint();
    // Without --out the user has chosen no folder, and the default one serves run after run.
    bool isScratch = !options.outIsGiven && !start.checkpoint && start.damaged.empty();
    if (job.leads() && holdsModel(out) && !isScratch)
      finished = Stamp::read(options.out / "model.safetensors");
    inputs = scan.identify(
        std::array{start.checkpoint ? start.checkpoint->manifest.inputs : Identities(),
                   finished ? finished->inputs : Identities()});
    if (job.leads())
      judgeFolder();
    start.hasOwnModel = !job.broadcast(start.hasOwnModel ? "own" : "").empty();
    return std::move(start);
  }

private:
  /// The very command that began a replacement resumes it, as a job does that is queued again.
  Start goOnReplacing(InputScan &scan) && {
    if (job.broadcast(text(isBeingReplaced(out))) != "1")
      return {};
    findWholeCheckpoint();
    if (!start.checkpoint)
      return {};
    const Manifest &manifest = start.checkpoint->manifest;
    inputs = scan.identify(std::array{manifest.inputs});
    Differences differences(manifest.recipe, recipe);
    bool isSame = start.checkpoint->mismatchWith(plan.program()).empty() &&
                  differences.essential.empty() && differences.minor.empty() &&
                  changedInputs(manifest.inputs, inputs).empty() &&
                  manifest.step < plan.train->batches.steps();
    return job.broadcast(text(isSame)) == "1" ? std::move(start) : Start();
  }

  /// The ranks divide the files among them.
  void findWholeCheckpoint() {
    std::string steps;
    if (job.leads())
      for (const auto &[step, path] : folder.list())
        steps += text(step, ' ');
    std::istringstream newestFirst(job.broadcast(steps));
    for (int64_t step = 0; !start.checkpoint && newestFirst >> step;) {
      std::vector<std::string> faults = job.gather(faultIn(step));
      std::erase(faults, "");
      if (job.broadcast(join(faults, "; ")).empty())
        return;
      start.checkpoint.reset();
      start.damaged.push_back(step);
      job.say("warning: the checkpoint ", folder.placeOf(step).string(),
              " is damaged: ", faults.empty() ? "" : faults.front());
    }
  }

  std::string faultIn(int64_t step) {
    try {
      appears(folder.placeOf(step) / Manifest::fileName);
      Checkpoint &checkpoint = start.checkpoint.emplace(folder.placeOf(step));
      if (checkpoint.manifest.step != step)
        return text("it holds step ", checkpoint.manifest.step);
      checkpoint.verify(job.placement().rank, job.placement().ranks);
      return "";
    } catch (const Damaged &fault) {
      return fault.what();
    }
  }

  [[noreturn]] static void refuse(const std::string &reason, std::string_view otherWay = "") {
    throw InputError(text(reason, "; choose another --out", otherWay,
                          ", or start again there with --overwrite"));
  }

  /// Refuses all that would lose or misread what is there.
  void judgeFolder() {
    if (start.checkpoint)
      checkResumable(*start.checkpoint);
    if (finished) {
      int64_t steps = plan.train->batches.steps();
      std::vector<std::string> changes = changedInputs(finished->inputs, inputs);
      start.hasOwnModel = finished->run == Stamp::of(recipe, steps, {}).run && changes.empty();
      int64_t finishedAt = 0;
      bool goesFurther =
          start.checkpoint && std::istringstream(finished->run) >> finishedAt && steps > finishedAt;
      if (!start.hasOwnModel && !goesFurther)
        refuse(text(out, " holds the model of another finished run", changes.empty() ? "" : ": ",
                    join(changes, "; ")),
               text(" (--weights ", out, "/model.safetensors goes on from it)"));
    }
    if (!start.checkpoint && !start.damaged.empty() && !start.hasOwnModel)
      refuse(text("no checkpoint in ", out, " is whole"));
  }

  void checkResumable(const Checkpoint &checkpoint) {
    std::string name = checkpoint.folder;
    if (std::string mismatch = checkpoint.mismatchWith(plan.program()); !mismatch.empty())
      refuse(text(name, " is a checkpoint of another model or optimizer: ", mismatch));
    Differences differences(checkpoint.manifest.recipe, recipe);
    start.changes = differences.essential.empty()
                        ? changedInputs(checkpoint.manifest.inputs, inputs)
                        : differences.essential;
    if (!start.changes.empty() && !options.resumeAnyway)
      refuse(text(name, " is a checkpoint of another run: ", join(start.changes, "; ")),
             ", go on from it with --resume-anyway");
    std::ranges::copy(differences.minor, std::back_inserter(start.changes));
    if (checkpoint.manifest.step > plan.train->batches.steps())
      refuse(text(name, " lies past this run's last step, ", plan.train->batches.steps()),
             ", ask for more --steps or --epochs");
  }

  Job &job;
  const RunPlan &plan;
  const Options &options;
  const Recipe &recipe;
  CheckpointFolder folder;
  std::string out;
  std::optional<Stamp> finished;
  Identities inputs;
  Start start;
};

} // namespace

Start chooseStart(Job &job, const RunPlan &plan, const Options &options, const Recipe &recipe,
                  InputScan &inputs) {
  return Chooser(job, plan, options, recipe).run(inputs);
}

static fs::path previousOf(const fs::path &out) { return out.string() + ".previous"; }

/// By a run that did not get as far as replacing it.
static bool isKept(const fs::path &out) {
  std::error_code missing;
  return fs::equivalent(out / "model.safetensors", previousOf(out) / "model.safetensors", missing);
}

/// Links cost nothing, and leave the old model in place until the new one is whole.
static void keepPrevious(const fs::path &out) {
  fs::path previous = previousOf(out);
  if (fs::exists(previous))
    fs::rename(previous, numberedName(previous));
  fs::create_directories(previous);
  for (const fs::directory_entry &entry : fs::directory_iterator(out)) {
    std::string name = entry.path().filename();
    if (!entry.is_regular_file() || !(name.starts_with("model.") || name == "metrics.jsonl"))
      continue;
    std::error_code noLinks;
    if (name != "metrics.jsonl")
      fs::create_hard_link(entry, previous / name, noLinks);
    if (name == "metrics.jsonl" || noLinks)
      fs::copy_file(entry, previous / name);
  }
  std::cerr << text("The run before this one is kept in ", previous.string(), '\n');
}

void prepareFolder(const Start &start, const Options &options) {
  CheckpointFolder folder = CheckpointFolder::ofRun(options.out);
  folder.removeDrafts();
  for (int64_t step : start.damaged)
    folder.setAside(step);
  if (options.overwrite && !start.checkpoint) {
    beginReplacement(options.out, options.save);
  } else if (start.checkpoint) {
    std::cerr << text("Resuming from ", start.checkpoint->folder.string(), '\n');
    for (const std::string &change : start.changes)
      std::cerr << text("warning: ", change, '\n');
  } else if (holdsModel(options.out) && !start.hasOwnModel && !isKept(options.out)) {
    keepPrevious(options.out);
  } else {
    keepEarlierLog(options.out);
  }
}

} // namespace acc::runtime
