// From a graph to a program, for a model's file and for a function of a script alike.
#pragma once

#include "Model.h"
#include "Options.h"
#include "report/PassHistory.h"
#include "report/Plan.h"

namespace acc {

class Compilation {
public:
  /// The options are complete, and both outlive it. `main` says what its main function is.
  Compilation(Model &model, Options &options, Model::Request main);

  /// For `--strategy auto`: replaces the options with the best that the planner finds.
  void search();
  /// Runs the passes, unless the search has left their result. Throws InputError.
  ModuleOp lower();

  // These follow `lower`.
  Plan plan() const;
  /// The page of --report.
  std::string report(const Plan &plan) const;
  program::Program generate();

  /// Of the search, the best first.
  std::vector<Trial> trials;

private:
  /// Compiles the candidate. If it beats `best`, it becomes that, and gives `module` and `remarks`.
  Trial tryOut(const ProgramOptions &candidate, std::optional<Trial> &best, Messages &remarks);
  void keepBest(const Messages &remarks);
  /// The quickest schedule of a pipeline that fits.
  void chooseSchedule();

  Model &model;
  Options &options;
  Model::Request main;
  Hardware hardware;
  PassHistory history;
  OwningOpRef<ModuleOp> module;
};

} // namespace acc
