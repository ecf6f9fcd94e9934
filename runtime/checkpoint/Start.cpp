#include "checkpoint/Start.h"

#include "checkpoint/Replacement.h"
#include "checkpoint/Shelf.h"
#include "job/SharedFolder.h"

namespace fs = std::filesystem;

namespace acc::runtime {
namespace {

bool holdsModel(const fs::path &out) {
  std::error_code missing;
  return fs::exists(out / "model.safetensors", missing) && !isBeingReplaced(out);
}

class Chooser {
public:
  Chooser(Job &job, const Agenda &agenda, const Options &options, const Recipe &recipe)
      : job(job), agenda(agenda), options(options), recipe(recipe),
        shelf(Shelf::ofRun(options.out)), out(options.out) {}

  Start run(InputScan &scan) && {
    if (options.overwrite)
      return {};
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
  /// The ranks divide the files among them.
  void findWholeCheckpoint() {
    std::string steps;
    if (job.leads())
      for (const auto &[step, path] : shelf.list())
        steps += text(step, ' ');
    std::istringstream newestFirst(job.broadcast(steps));
    for (int64_t step = 0; !start.checkpoint && newestFirst >> step;) {
      std::vector<std::string> faults = job.gather(faultIn(step));
      std::erase(faults, "");
      if (job.broadcast(join(faults, "; ")).empty())
        return;
      start.checkpoint.reset();
      start.damaged.push_back(step);
      job.say("warning: the checkpoint ", shelf.placeOf(step).string(),
              " is damaged: ", faults.empty() ? "" : faults.front());
    }
  }

  std::string faultIn(int64_t step) {
    try {
      appears(shelf.placeOf(step) / Manifest::fileName);
      Checkpoint &checkpoint = start.checkpoint.emplace(shelf.placeOf(step));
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
      int64_t steps = agenda.train->batches.steps();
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
    if (std::string mismatch = checkpoint.mismatchWith(agenda.program()); !mismatch.empty())
      refuse(text(name, " is a checkpoint of another model or optimizer: ", mismatch));
    Differences differences(checkpoint.manifest.recipe, recipe);
    start.changes = differences.essential.empty()
                        ? changedInputs(checkpoint.manifest.inputs, inputs)
                        : differences.essential;
    if (!start.changes.empty() && !options.resumeAnyway)
      refuse(text(name, " is a checkpoint of another run: ", join(start.changes, "; ")),
             ", go on from it with --resume-anyway");
    std::ranges::copy(differences.minor, std::back_inserter(start.changes));
    if (checkpoint.manifest.step > agenda.train->batches.steps())
      refuse(text(name, " lies past this run's last step, ", agenda.train->batches.steps()),
             ", ask for more --steps or --epochs");
  }

  Job &job;
  const Agenda &agenda;
  const Options &options;
  const Recipe &recipe;
  Shelf shelf;
  std::string out;
  std::optional<Stamp> finished;
  Identities inputs;
  Start start;
};

} // namespace

Start chooseStart(Job &job, const Agenda &agenda, const Options &options, const Recipe &recipe,
                  InputScan &inputs) {
  return Chooser(job, agenda, options, recipe).run(inputs);
}

/// Links cost nothing, and leave the old model in place until the new one is whole.
static void keepPrevious(const fs::path &out) {
  fs::path previous = out.string() + ".previous";
  if (fs::exists(previous)) {
    int64_t number = 1;
    while (fs::exists(text(previous.string(), '.', number)))
      ++number;
    fs::rename(previous, text(previous.string(), '.', number));
  }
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
  Shelf shelf = Shelf::ofRun(options.out);
  shelf.removeDrafts();
  for (int64_t step : start.damaged)
    shelf.setAside(step);
  if (options.overwrite) {
    beginReplacement(options.out);
  } else if (start.checkpoint) {
    std::cerr << text("Resuming from ", start.checkpoint->folder.string(), '\n');
    for (const std::string &change : start.changes)
      std::cerr << text("warning: ", change, '\n');
  } else if (holdsModel(options.out) && !start.hasOwnModel) {
    keepPrevious(options.out);
  }
}

} // namespace acc::runtime
