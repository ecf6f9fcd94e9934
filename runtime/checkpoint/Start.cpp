#include "checkpoint/Start.h"

#include "checkpoint/Replacement.h"
#include "checkpoint/Shelf.h"
#include "data/Safetensors.h"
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

  Start run() && {
    if (options.overwrite)
      return {};
    findWholeCheckpoint();
    if (job.leads())
      judgeFolder();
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
    // Without --out the user has chosen no folder, and the default one serves run after run.
    bool isScratch = !options.outIsGiven && !start.checkpoint && start.damaged.empty();
    if (holdsModel(out) && !isScratch) {
      int64_t steps = agenda.train->batches.steps();
      std::string stamp = readStamp(options.out / "model.safetensors");
      start.hasOwnModel = stamp == stampOf(recipe, steps);
      int64_t finishedAt = 0;
      bool goesFurther =
          start.checkpoint && std::istringstream(stamp) >> finishedAt && steps > finishedAt;
      if (!start.hasOwnModel && !goesFurther)
        refuse(text(out, " holds the model of another finished run"),
               text(" (--weights ", out, "/model.safetensors goes on from it)"));
    }
    if (!start.checkpoint && !start.damaged.empty() && !start.hasOwnModel)
      refuse(text("no checkpoint in ", out, " is whole"));
  }

  void checkResumable(const Checkpoint &checkpoint) const {
    std::string name = checkpoint.folder;
    if (std::string mismatch = checkpoint.mismatchWith(agenda.program()); !mismatch.empty())
      refuse(text(name, " is a checkpoint of another model or optimizer: ", mismatch));
    if (Differences differences(checkpoint.manifest.recipe, recipe);
        !differences.essential.empty() && !options.resumeAnyway)
      refuse(text(name, " is a checkpoint of another run: ", join(differences.essential, "; ")),
             ", go on from it with --resume-anyway");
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
  Start start;
};

} // namespace

Start chooseStart(Job &job, const Agenda &agenda, const Options &options, const Recipe &recipe) {
  return Chooser(job, agenda, options, recipe).run();
}

/// Links cost nothing, and leave the old model in place until the new one is whole.
static void keepPrevious(const fs::path &out) {
  fs::path previous = out.string() + ".previous";
  fs::create_directories(previous);
  for (const fs::directory_entry &entry : fs::directory_iterator(out)) {
    std::string name = entry.path().filename();
    if (!entry.is_regular_file() || !(name.starts_with("model.") || name == "metrics.jsonl"))
      continue;
    fs::remove(previous / name);
    std::error_code noLinks;
    if (name != "metrics.jsonl")
      fs::create_hard_link(entry, previous / name, noLinks);
    if (name == "metrics.jsonl" || noLinks)
      fs::copy_file(entry, previous / name);
  }
  std::cerr << text("The run before this one is kept in ", previous.string(), '\n');
}

void prepareFolder(const Start &start, const Options &options, const Recipe &recipe) {
  Shelf shelf = Shelf::ofRun(options.out);
  shelf.removeDrafts();
  for (int64_t step : start.damaged)
    shelf.setAside(step);
  if (options.overwrite) {
    beginReplacement(options.out);
  } else if (start.checkpoint) {
    std::cerr << text("Resuming from ", start.checkpoint->folder.string(), '\n');
    Differences differences(start.checkpoint->manifest.recipe, recipe);
    for (const auto &changes : {differences.essential, differences.minor})
      for (const std::string &change : changes)
        std::cerr << text("warning: ", change, '\n');
  } else if (holdsModel(options.out) && !start.hasOwnModel) {
    keepPrevious(options.out);
  }
}

} // namespace acc::runtime
