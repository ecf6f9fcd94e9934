#include "train/Trainer.h"

#include "device/Calls.h"
#include "job/Stop.h"
#include "observe/Progress.h"
#include "train/Train.h"

namespace acc::runtime {

using Clock = std::chrono::steady_clock;

static bool isDue(std::optional<int64_t> every, int64_t step) {
  return every && step > 0 && step % *every == 0;
}

static int64_t stepsUntilDue(std::optional<int64_t> every, int64_t done) {
  return every ? *every - done % *every : INT64_MAX;
}

static int64_t stepsInOneBucket(const Task &task, int64_t first, int64_t most) {
  if (task.buckets.size() == 1)
    return most;
  constexpr int64_t lookAhead = 100;
  const Bucket &bucket = task.bucketFor(first);
  int64_t count = 1;
  while (count < std::min(most, lookAhead) && &task.bucketFor(first + count) == &bucket)
    ++count;
  return count;
}

Trainer::Trainer(Job &job, Device &device, const RunPlan &plan, const Options &options,
                 const Recipe &recipe, InputScan &inputs, int64_t done)
    : job(job), device(device), plan(plan), options(options), inputs(inputs), done(done),
      saved(done) {
  if (options.save || options.checkpointEvery)
    saver.emplace(job, plan, options, recipe);
  stopOnTermination(job);
}

void Trainer::run(MetricsLog *log, const std::function<void(int64_t)> &evaluate) {
  const Task &task = *plan.train;
  int64_t steps = task.batches.steps();
  job.say("A step has ", task.batches.size(1), " rows, on ", job.placement().ranks,
          job.placement().ranks > 1 ? " devices" : " device");
  Progress progress(task.batches);
  Clock::time_point lastEnd;
  auto report = [&](const StepResult &result) {
    done = result.step;
    lastEnd += std::chrono::duration_cast<Clock::duration>(result.time);
    if (log) {
      log->add(result, learningRate(options, result.step - result.skippedBefore, steps));
      progress.add(result);
    }
    inputs.checkForDamage();
    if (saver)
      saver->checkForFailure();
  };

  for (const Bucket *current = nullptr; done < steps;) {
    if (isDue(options.evalEvery, done)) {
      progress.endLine();
      evaluate(done);
      current = nullptr;
    }
    const Bucket &bucket = task.bucketFor(done + 1);
    if (&bucket != current && bucket.preparation)
      CallQueue(device).select(*bucket.function, bucket.preparation);
    // A checkpoint's stall counts towards the next step, and an evaluation does not.
    if (!std::exchange(current, &bucket))
      lastEnd = Clock::now();
    int64_t count = std::min({steps - done, stepsUntilDue(options.evalEvery, done),
                              stepsUntilDue(options.checkpointEvery, done)});
    Feed feed(*bucket.function, *task.dataset, task.batches, options, plan.program().mesh,
              job.placement().rank);
    train(device, feed, done + 1, done + stepsInOneBucket(task, done + 1, count), report, lastEnd);
    if (isDue(options.checkpointEvery, done))
      save();
  }
  progress.endLine();
  if (saver)
    saver->finish();
}

void Trainer::save() {
  if (std::exchange(saved, done) != done)
    saver->save(device, done, ofTraining(inputs.identify()));
}

void Trainer::saveAndStop() {
  if (!saver || done == 0)
    return job.say("Stopped after step ", done);
  save();
  saver->wait();
  job.say("Stopped after step ", done, ", which is saved; the same command goes on from there");
}

} // namespace acc::runtime
