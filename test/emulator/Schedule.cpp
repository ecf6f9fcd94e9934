#include "Schedule.h"

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

namespace acc::emulator {

struct Task {
  std::function<void()> work;
  std::pair<Urgency, int64_t> place;
  int64_t unmet = 0;
  Tasks followers;
  bool done = false;
  std::chrono::steady_clock::time_point end;
};

namespace {

struct Worker {
  Worker() {
    std::thread([this] {
      while (true)
        runOne();
    }).detach();
  }

  void runOne() {
    std::unique_lock lock(mutex);
    changed.wait(lock, [&] { return !paused && !ready.empty(); });
    std::shared_ptr<Task> task = ready.extract(ready.begin()).mapped();
    lock.unlock();
    std::exchange(task->work, nullptr)();
    lock.lock();
    task->done = true;
    task->end = std::chrono::steady_clock::now();
    for (const std::shared_ptr<Task> &follower : std::exchange(task->followers, {}))
      if (--follower->unmet == 0)
        ready.emplace(follower->place, follower);
    ++finished;
    changed.notify_all();
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::map<std::pair<Urgency, int64_t>, std::shared_ptr<Task>> ready;
  int64_t scheduled = 0, finished = 0;
  bool paused = false;
};

/// Started on first use, so that processes which only pass the emulator on have no thread.
Worker &worker() {
  static auto *only = new Worker;
  return *only;
}

void setPaused(bool paused) {
  std::scoped_lock lock(worker().mutex);
  worker().paused = paused;
  worker().changed.notify_all();
}

} // namespace

std::shared_ptr<Task> schedule(std::function<void()> work, const Tasks &after, Urgency urgency) {
  std::scoped_lock lock(worker().mutex);
  auto task = std::make_shared<Task>(std::move(work), std::pair(urgency, worker().scheduled++));
  for (const std::shared_ptr<Task> &earlier : after)
    if (!earlier->done) {
      ++task->unmet;
      earlier->followers.push_back(task);
    }
  if (task->unmet == 0) {
    worker().ready.emplace(task->place, task);
    worker().changed.notify_all();
  }
  return task;
}

Pause::Pause() { setPaused(true); }
Pause::~Pause() { setPaused(false); }

void waitFor(const Tasks &tasks) {
  std::unique_lock lock(worker().mutex);
  worker().changed.wait(lock, [&] { return std::ranges::all_of(tasks, &Task::done); });
}

void waitForAll() {
  std::unique_lock lock(worker().mutex);
  worker().changed.wait(lock, [] { return worker().finished == worker().scheduled; });
}

bool hasEnded(const Task &task) {
  std::scoped_lock lock(worker().mutex);
  return task.done;
}

std::chrono::steady_clock::time_point endOf(const Task &task) { return task.end; }

} // namespace acc::emulator
