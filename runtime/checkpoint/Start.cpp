#include "checkpoint/Start.h"

#include "acc/Support/Flags.h"
#include "checkpoint/Shelf.h"
#include "job/SharedFolder.h"

#include <fstream>
#include <nlohmann/json.hpp>

namespace fs = std::filesystem;

namespace acc::runtime {
namespace {

using nlohmann::json;

bool holdsModel(const fs::path &out) {
  std::error_code missing;
  return fs::exists(out / "model.safetensors", missing);
}

/// run.json: the latest run to have begun in a folder.
struct Record {
  Recipe recipe;
  bool isFinished = false;

  static std::optional<Record> read(const fs::path &out) {
    try {
      json all = json::parse(std::ifstream(out / "run.json"));
      return Record{all.at("recipe").get<Recipe>(), all.at("finished")};
    } catch (const json::exception &) {
      return std::nullopt; // Then a model there counts as another run's.
    }
  }

  void write(const fs::path &out) const {
    json all{{"finished", isFinished}, {"recipe", recipe}};
    writeFile(out / "run.json", all.dump(1, ' ', false, json::error_handler_t::replace) + '\n');
    syncToDisk(out / "run.json");
  }
};

class Chooser {
public:
  Chooser(Job &job, const Agenda &agenda, const Options &options, const Recipe &recipe)
      : job(job), agenda(agenda), options(options), recipe(recipe),
        shelf(Shelf::ofRun(options.out)), out(options.out) {}

  Start run() && {
    if (!options.overwrite)
      findWholeCheckpoint();
    start.isFinished = job.broadcast(job.leads() && isFinished() ? "finished" : "") == "finished";
    if (job.leads() && !start.isFinished)
      prepareFolder();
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
      damaged.push_back(step);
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
  bool isFinished() const {
    if (options.overwrite)
      return false;
    std::optional<Record> record = Record::read(out);
    bool isSameRun = record && Differences(record->recipe, recipe).empty();
    std::error_code missing;
    if (holdsModel(out) && isSameRun && record->isFinished &&
        (!options.predict || fs::exists(*options.predict, missing)))
      return true;
    if (start.checkpoint)
      checkResumable(*start.checkpoint);
    else if (!damaged.empty())
      refuse(text("no checkpoint in ", out, " is whole"));
    if (holdsModel(out) && !isSameRun && !continuesPast(record))
      refuse(text(out, " holds a finished run", record ? describeChange(record->recipe) : ""),
             text(" (--weights ", out, "/model.safetensors goes on from its model)"));
    return false;
  }

  /// Whether this run goes on from a checkpoint, to beyond where the one before had got.
  bool continuesPast(const std::optional<Record> &record) const {
    if (!start.checkpoint || !record)
      return false;
    auto steps = record->recipe.find("--steps");
    return !record->isFinished || (steps != record->recipe.end() &&
                                   agenda.train->batches.steps() > parseInteger(steps->second, 0));
  }

  std::string describeChange(const Recipe &earlier) const {
    Differences differences(earlier, recipe);
    return ": " + join(differences.essential.empty() ? differences.minor : differences.essential, "; ");
  }

  void checkResumable(const Checkpoint &checkpoint) const {
    std::string name = checkpoint.folder;
    if (std::string mismatch = checkpoint.mismatchWith(agenda.program()); !mismatch.empty())
      refuse(text(name, " is a checkpoint of another model or optimizer: ", mismatch));
    if (!Differences(checkpoint.manifest.recipe, recipe).essential.empty() && !options.resumeAnyway)
      refuse(text(name, " is a checkpoint of another run", describeChange(checkpoint.manifest.recipe)),
             ", go on from it with --resume-anyway");
    if (checkpoint.manifest.step > agenda.train->batches.steps())
      refuse(text(name, " lies past this run's last step, ", agenda.train->batches.steps()),
             ", ask for more --steps or --epochs");
  }

  void prepareFolder() const {
    shelf.removeDrafts();
    for (int64_t step : damaged)
      shelf.setAside(step);
    if (options.overwrite) {
      for (const auto &[step, path] : shelf.list())
        shelf.remove(step);
      for (const char *name : {"model.safetensors", "model.onnx", "run.json"})
        fs::remove(options.out / name);
    }
    if (options.save)
      Record{recipe}.write(out);
    if (!start.checkpoint)
      return;
    job.say("Resuming from ", start.checkpoint->folder.string());
    Differences differences(start.checkpoint->manifest.recipe, recipe);
    for (const auto &changes : {differences.essential, differences.minor})
      for (const std::string &change : changes)
        job.say("warning: ", change);
  }

  Job &job;
  const Agenda &agenda;
  const Options &options;
  const Recipe &recipe;
  Shelf shelf;
  std::string out;
  Start start;
  std::vector<int64_t> damaged;
};

} // namespace

Start chooseStart(Job &job, const Agenda &agenda, const Options &options, const Recipe &recipe) {
  return Chooser(job, agenda, options, recipe).run();
}

void markFinished(const Options &options, const Recipe &recipe) {
  Record{recipe, /*isFinished=*/true}.write(options.out);
}

std::optional<fs::path> vacateDefaultFolder(const Options &options, const Recipe &recipe) {
  if (options.outIsGiven || options.overwrite || !holdsModel(options.out) ||
      !Shelf::ofRun(options.out).list().empty())
    return std::nullopt;
  if (std::optional<Record> record = Record::read(options.out);
      record && (!record->isFinished || Differences(record->recipe, recipe).empty()))
    return std::nullopt;
  fs::path name = numberedName(options.out);
  fs::rename(options.out, name);
  return name;
}

} // namespace acc::runtime
