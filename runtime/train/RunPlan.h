// What a run will do: which functions it calls, and on which data.
#pragma once

#include "acc/Program/Bundle.h"
#include "data/Batches.h"
#include "data/Dataset.h"
#include "device/Device.h"

#include <list>

namespace acc::runtime {

/// A function for rows of one length.
struct Bucket {
  const program::Function *function = nullptr;
  /// To be called whenever `function` takes over, or null.
  const program::Function *preparation = nullptr;
};

/// A function, specialised for its data.
struct Task {
  const program::Function &function;
  std::unique_ptr<Dataset> dataset;
  Batches batches;
  /// `function`, and then any for shorter rows, from the longest down.
  std::vector<Bucket> buckets;

  /// The last that holds the step's batch.
  const Bucket &bucketFor(int64_t step) const;
};

class RunPlan {
public:
  /// Makes the program for `ranks` and for other sizes than those compiled.
  using Specialiser = std::function<program::Program(const Dims &)>;

  /// Opens the data that the options name. The tasks are those of the rank's stage. `compiled` is
  /// run only if it `suitsMachine`. Throws InputError.
  RunPlan(program::Program compiled, bool suitsMachine, int64_t ranks, int64_t rank,
          const Options &options, const Specialiser &specialise);

  /// A program with the mesh and the state that all tasks share.
  const program::Program &program() const { return *shared; }
  Functions functions() const;
  /// "train", "evaluate", "predict" or "prepare".
  std::map<const program::Function *, std::string> names() const;
  /// The tasks' functions on every stage of a pipeline.
  const Functions &functionsOfAllStages() const { return ofAllStages; }
  std::span<const program::KernelSample> samples() const { return programs.back().samples; }

  /// Throws InputError if some data holds a value that its input cannot take.
  void checkData(bool lossWasChosen) const;
  /// Equal on ranks that are about to do the same.
  const std::string &fingerprint() const { return identity; }

  std::optional<Task> train, evaluate, predict;
  /// Why some batches are padded more than they would have been, if they are.
  std::string whyFewerBuckets;

private:
  std::vector<const Task *> tasks() const;
  /// Adopts the first program that a task uses, and checks later ones against it.
  void share(program::Program &whole, int64_t rank);
  /// Puts the state behind all that the functions need for themselves, and binds them to it.
  void placeState(std::span<program::Function *const> called, int64_t rank);

  /// The compiled program, and then its specialisations.
  std::list<program::Program> programs;
  /// The first that a task uses, and this rank's stage of it.
  program::Program *first = nullptr, *shared = nullptr;
  std::string identity;
  Functions ofAllStages;
};

} // namespace acc::runtime
