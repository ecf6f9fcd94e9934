#include "Timetable.h"

namespace acc {

namespace {

struct Outcome {
  std::vector<TaskRun> order;
  double duration = 0;
};

class Timetabler {
public:
  /// A device may keep `spare` forward passes beyond those that keep the pipeline full.
  Timetabler(const TaskGraph &graph, int64_t devices, int64_t turns, bool keepsAlike, int64_t spare)
      : tasks(graph.tasks), devices(devices), turns(turns), needs(tasks.size()), ends(tasks.size()),
        idleFrom(devices), room(devices) {
    std::map<int64_t, size_t> previous;
    for (auto [index, task] : llvm::enumerate(tasks)) {
      if (previous.contains(task.device))
        needs[index].push_back(previous[task.device]);
      previous[task.device] = index;
      firstOfStage.try_emplace(task.stage, index);
      lastOfStage[task.stage] = index;
    }
    for (const Handover &handover : graph.handovers)
      needs[handover.receiver].push_back(handover.sender);

    int64_t rounds = ceilDiv(firstOfStage.rbegin()->first + 1, devices);
    for (int64_t device = 0; device < devices; ++device) {
      int64_t later = devices - 1 - (keepsAlike ? 0 : device);
      room[device] = (rounds - 1) * devices + (rounds > 1 ? 2 : 1) * later + 1 + spare;
    }
  }

  Outcome run() {
    std::vector<std::tuple<double, size_t, TaskRun>> done;
    while (done.size() < tasks.size() * turns) {
      std::optional<size_t> next = choose(/*isLimited=*/true);
      size_t index = next ? *next : *choose(/*isLimited=*/false);
      const Task &task = tasks[index];
      TaskRun entry{static_cast<int64_t>(index), nextTurn(index)};
      idleFrom[task.device] = *earliestStart(index) + task.cost;
      ends[index].push_back(idleFrom[task.device]);
      room[task.device] += (lastOfStage[task.stage] == index ? 1 : 0) - (opens(index) ? 1 : 0);
      done.emplace_back(idleFrom[task.device], done.size(), entry);
    }
    llvm::sort(done);
    Outcome outcome{.duration = std::get<0>(done.back())};
    for (const auto &run : done)
      outcome.order.push_back(std::get<TaskRun>(run));
    return outcome;
  }

private:
  /// A task takes the micro-batches in order, so that every schedule adds them alike.
  int64_t nextTurn(size_t task) const { return std::ssize(ends[task]); }

  bool opens(size_t task) const { return firstOfStage.at(tasks[task].stage) == task; }

  /// A device with several stages gives each as many micro-batches in a row as there are devices.
  auto urgency(size_t task) const {
    return std::tuple(tasks[task].kind, nextTurn(task) / devices, task);
  }

  std::optional<double> earliestStart(size_t task) const {
    double start = idleFrom[tasks[task].device];
    for (size_t other : needs[task]) {
      if (nextTurn(other) <= nextTurn(task))
        return std::nullopt;
      start = std::max(start, ends[other][nextTurn(task)]);
    }
    return start;
  }

  /// Forward passes keep their order, or later ones would take the room of the next.
  bool mayOpen(size_t task) const {
    return room[tasks[task].device] > 0 && llvm::none_of(firstOfStage, [&](auto first) {
             size_t other = first.second;
             return tasks[other].device == tasks[task].device && nextTurn(other) < turns &&
                    urgency(other) < urgency(task);
           });
  }

  std::optional<size_t> choose(bool isLimited) const {
    std::optional<size_t> best;
    auto rank = [&](size_t task) { return std::pair(*earliestStart(task), urgency(task)); };
    for (size_t task = 0; task < tasks.size(); ++task)
      if (nextTurn(task) < turns && earliestStart(task) &&
          (!isLimited || !opens(task) || mayOpen(task)) && (!best || rank(task) < rank(*best)))
        best = task;
    return best;
  }

  ArrayRef<Task> tasks;
  int64_t devices, turns;
  /// For each task, those that must have run for the same micro-batch.
  std::vector<SmallVector<size_t>> needs;
  std::map<int64_t, size_t> firstOfStage, lastOfStage;
  /// By task and micro-batch.
  std::vector<std::vector<double>> ends;
  /// By device.
  std::vector<double> idleFrom;
  std::vector<int64_t> room;
};

} // namespace

std::vector<TaskRun> planTimetable(const TaskGraph &graph, int64_t devices, int64_t turns) {
  bool delaysWeights = llvm::any_of(
      graph.tasks, [](const Task &task) { return task.kind == Task::WeightGradients; });
  // A pass is kept until its weights' gradients are done, so every device gets the first one's
  // room. More is allowed only as far as it saves time.
  constexpr double worthwhile = 0.99;
  Outcome best = Timetabler(graph, devices, turns, delaysWeights, 0).run();
  for (int64_t spare = 1; delaysWeights && spare < devices; ++spare)
    if (Outcome other = Timetabler(graph, devices, turns, true, spare).run();
        other.duration < worthwhile * best.duration)
      best = std::move(other);
  return best.order;
}

} // namespace acc
