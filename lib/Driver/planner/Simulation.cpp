#include "planner/Simulation.h"

#include "acc/IR/CostModel.h"
#include "acc/IR/Module.h"
#include "acc/IR/Stages.h"
#include "acc/Support/Error.h"

#include "llvm/Support/FormatVariadic.h"

namespace acc {

namespace {

using Lane = Span::Lane;

/// The ops of a stage that take time, in the order that they run.
class Unroller {
public:
  explicit Unroller(ModuleOp stage) {
    for (Operation &op : mainFunction(stage).front())
      add(&op);
  }

  std::vector<Operation *> ops;

private:
  void add(Operation *op) {
    auto loop = dyn_cast_or_null<LoopOp>(op);
    if (loop && loop->hasAttr(attr::lead))
      addStaggered(loop);
    else if (Block *body = repeatedBody(op))
      for (int64_t turn = 0; turn < turnsOf(op); ++turn)
        addAll(llvm::make_pointer_range(*body));
    else if (op &&
             (isa<Costed, AwaitOp, UploadOp, DownloadOp>(op) || isCollective(op) || isTransfer(op)))
      ops.push_back(op);
  }

  void addAll(auto &&range) {
    for (Operation *op : range)
      add(op);
  }

  void addStaggered(LoopOp loop) {
    Halves halves(loop);
    std::array<SmallVector<Operation *>, 4> parts;
    parts[TurnPart::Intake] = {halves.intake};
    parts[TurnPart::First] = halves.first;
    parts[TurnPart::Second] = halves.second;
    parts[TurnPart::Reply] = {halves.reply};
    for (TurnPart part :
         staggeredOrder(static_cast<int64_t>(loop.getCount()), integerAttr(loop, attr::lead, 0)))
      addAll(parts[part.kind]);
  }
};

/// One device of a stage. Its others do the same at the same time.
class SimulatedDevice {
public:
  SimulatedDevice(ModuleOp module, const Hardware &hardware,
                  function_ref<void(const Span &)> record)
      : stage(stageOf(module).value_or(0)), ops(Unroller(module).ops), costs(module, hardware),
        hardware(hardware), record(record) {}

  /// Runs up to the next send or receive, and returns it; null at the end.
  Operation *advance() {
    for (; next < ops.size() && !isTransfer(ops[next]); ++next)
      run(ops[next]);
    return next < ops.size() ? ops[next] : nullptr;
  }

  double readyToTransfer() { return std::max(now(), freeAt(Lane::Communication)); }

  void transfer(double start) {
    Operation *op = ops[next++];
    freeAt(Lane::Communication) = start;
    waitUntil(occupy(Lane::Communication, op), forecast.awaitingStages);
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

  std::vector<Operation *> ops;
  size_t next = 0;
  CostModel costs;
  const Hardware &hardware;
  function_ref<void(const Span &)> record;
  std::array<double, 4> lanes{};
  DenseMap<Operation *, double> durations, arrivals;
};

/// Whether the stage's next transfer could take place.
bool meet(SimulatedDevice &sender, std::vector<SimulatedDevice> &devices) {
  auto send = dyn_cast_or_null<SendOp>(sender.advance());
  if (!send)
    return false;
  SimulatedDevice &receiver = devices[peerOf(send)];
  auto receive = dyn_cast_or_null<ReceiveOp>(receiver.advance());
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
    if (device.advance())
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
