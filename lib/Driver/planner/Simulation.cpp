#include "planner/Simulation.h"

#include "acc/IR/CostModel.h"
#include "acc/IR/Module.h"
#include "acc/IR/Stages.h"
#include "acc/Support/Error.h"

#include "llvm/Support/FormatVariadic.h"

#include <deque>

namespace acc {

namespace {

using Lane = Span::Lane;

/// An op that takes time. A transfer is two steps of one number: its start, and the wait for it.
struct Step {
  Operation *op = nullptr;
  int64_t transfer = -1;
};

/// The steps of a stage, in the order that they run.
class Unroller {
public:
  explicit Unroller(ModuleOp stage) {
    addAll(llvm::make_pointer_range(mainFunction(stage).front()));
  }

  std::vector<Step> steps;

private:
  void add(Operation *op) {
    if (op->hasAttr(attr::timetable))
      addTimetable(cast<LoopOp>(op));
    else if (Block *body = repeatedBody(op))
      for (int64_t turn = 0; turn < turnsOf(op); ++turn)
        addAll(llvm::make_pointer_range(*body));
    else if (isTransfer(op))
      steps.insert(steps.end(), 2, {op, transfers++});
    else if (isa<Costed, AwaitOp, UploadOp, DownloadOp>(op) || isCollective(op))
      steps.push_back({op});
  }

  void addAll(auto &&range) {
    for (Operation *op : range)
      add(op);
  }

  void addTimetable(LoopOp loop) {
    SmallVector<SmallVector<Operation *>> tasks = tasksOf(loop);
    std::map<TaskRun, int64_t> numbers;
    for (TaskRun entry : timetableOf(loop))
      if (Operation *last = tasks[entry.task].back(); isTransfer(last))
        steps.push_back({last, numbers.try_emplace(entry, transfers++).first->second});
      else
        addAll(tasks[entry.task]);
  }

  int64_t transfers = 0;
};

/// One device of a stage. Its others do the same at the same time.
class SimulatedDevice {
public:
  SimulatedDevice(ModuleOp module, const Hardware &hardware,
                  function_ref<void(const Span &)> record)
      : stage(stageOf(module).value_or(0)), steps(Unroller(module).steps), costs(module, hardware),
        hardware(hardware), record(record) {}

  /// Runs until it waits for a transfer that the peer has not come to. Returns whether it ended.
  bool advance() {
    for (; next < steps.size(); ++next) {
      auto [op, transfer] = steps[next];
      if (transfer < 0) {
        run(op);
      } else if (auto [end, isNew] = transferEnds.try_emplace(transfer); isNew) {
        started.emplace_back(steps[next], now());
      } else if (end->second) {
        waitUntil(*end->second, forecast.awaitingStages);
      } else {
        return false;
      }
    }
    return true;
  }

  /// The first that has started and not taken place; or null.
  Operation *nextTransfer() const { return started.empty() ? nullptr : started.front().first.op; }

  double readyToTransfer() const { return std::max(started.front().second, linkFreeAt); }

  void transfer(double start) {
    Step step = started.front().first;
    started.pop_front();
    transferEnds[step.transfer] = linkFreeAt = start + costs.transferSeconds(step.op);
    if (record)
      record({stage, Lane::Communication, step.op, start, linkFreeAt});
  }

  double &now() { return freeAt(Lane::Compute); }

  int64_t stage;
  Forecast forecast;

private:
  double &freeAt(Lane lane) { return lanes[static_cast<size_t>(lane)]; }

  void waitUntil(double time, double &account) {
    account += std::max(time - now(), 0.0);
    now() = std::max(time, now());
  }

  /// Returns when the op ends.
  double occupy(Lane lane, Operation *op) {
    auto [known, isNew] = durations.try_emplace(op);
    if (isNew)
      known->second = lane == Lane::Compute ? costs.computeSeconds(op) : costs.transferSeconds(op);
    double start = std::max(now(), freeAt(lane));
    freeAt(lane) = start + known->second;
    if (record)
      record({stage, lane, op, start, freeAt(lane)});
    return freeAt(lane);
  }

  void run(Operation *op) {
    if (isa<Costed>(op)) {
      double before = now();
      forecast.computing += occupy(Lane::Compute, op) - before;
      return;
    }
    Operation *started = isa<AwaitOp>(op) ? op->getOperand(0).getDefiningOp() : op;
    if (op == started)
      arrivals[op] = occupy(isCollective(op)    ? Lane::Communication
                            : isa<UploadOp>(op) ? Lane::FromHost
                                                : Lane::ToHost,
                            op);
    if (op != started || !hardware.overlaps)
      waitUntil(arrivals[started],
                isCollective(started) ? forecast.awaitingCollectives : forecast.awaitingHost);
  }

  std::vector<Step> steps;
  size_t next = 0;
  /// Transfers, with the times at which they were started.
  std::deque<std::pair<Step, double>> started;
  DenseMap<int64_t, std::optional<double>> transferEnds;
  double linkFreeAt = 0;
  CostModel costs;
  const Hardware &hardware;
  function_ref<void(const Span &)> record;
  std::array<double, 4> lanes{};
  DenseMap<Operation *, double> durations, arrivals;
};

/// Whether the stage's next transfer could take place.
bool meet(SimulatedDevice &sender, std::vector<SimulatedDevice> &devices) {
  sender.advance();
  auto send = dyn_cast_or_null<SendOp>(sender.nextTransfer());
  if (!send)
    return false;
  SimulatedDevice &receiver = devices[peerOf(send)];
  receiver.advance();
  auto receive = dyn_cast_or_null<ReceiveOp>(receiver.nextTransfer());
  if (!receive || peerOf(receive) != sender.stage ||
      !llvm::equal(send.getValues().getTypes(), receive.getValues().getTypes()))
    return false;
  double start = std::max(sender.readyToTransfer(), receiver.readyToTransfer());
  sender.transfer(start);
  receiver.transfer(start);
  return true;
}

} // namespace

Forecast simulate(ModuleOp module, const Hardware &hardware,
                  function_ref<void(const Span &)> record) {
  std::vector<SimulatedDevice> devices;
  for (ModuleOp stage : stagesOf(module))
    devices.emplace_back(stage, hardware, record);
  for (bool moved = true; moved;) {
    moved = false;
    for (SimulatedDevice &device : devices)
      moved |= meet(device, devices);
  }
  double end = 0;
  for (SimulatedDevice &device : devices) {
    if (!device.advance())
      throw RunError(
          "the stages of the pipeline would wait for each other, which is a fault in acc");
    end = std::max(end, device.now());
  }
  SimulatedDevice &busiest = *std::ranges::max_element(
      devices, {}, [](const SimulatedDevice &device) { return device.forecast.computing; });
  Forecast forecast = busiest.forecast;
  forecast.hardware = hardware.name;
  forecast.seconds = end;
  forecast.awaitingStages += end - busiest.now();
  return forecast;
}

std::string formatSeconds(double seconds) {
  auto [value, unit] = seconds >= 1      ? std::pair(seconds, "s")
                       : seconds >= 1e-3 ? std::pair(seconds * 1e3, "ms")
                                         : std::pair(seconds * 1e6, "us");
  return llvm::formatv(value < 10    ? "{0:F2} {1}"
                       : value < 100 ? "{0:F1} {1}"
                                     : "{0:F0} {1}",
                       value, unit);
}

} // namespace acc
