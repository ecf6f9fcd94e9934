#include "report/Plan.h"

#include "report/Verdict.h"

#include "acc/IR/Derived.h"
#include "acc/IR/Fusion.h"
#include "acc/IR/Module.h"
#include "acc/IR/Stages.h"
#include "acc/Support/Text.h"

#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"

namespace acc {

namespace {

/// What one device sends when a ring runs the collective.
int64_t ringBytes(Operation *op, int64_t devices) {
  int64_t whole = std::max(bytesOf(op->getOperand(0)), bytesOf(op->getResult(0)));
  return (isa<AllReduceOp>(op) ? 2 : 1) * whole * (devices - 1) / devices;
}

std::string formatCount(int64_t count) {
  auto value = static_cast<double>(count);
  StringRef prefixes = " kMGTP";
  for (; value >= 1000 && prefixes.size() > 1; prefixes = prefixes.drop_front())
    value /= 1000;
  return count < 1000 ? text(count) : llvm::formatv("{0:F1}{1}", value, prefixes.front()).str();
}

std::string describeSplits(StateOp state) {
  std::vector<std::string> parts;
  for (SplitAttr split : splitsIn(state.getSplitsAttr()))
    parts.push_back(text("dim ", split.getDim(), " over ", split.getAxis().str()));
  return parts.empty() ? "whole" : join(parts, ", ");
}

int64_t flopsOf(ModuleOp stage) {
  int64_t flops = 0;
  mainFunction(stage).walk<WalkOrder::PreOrder>([&](Costed op) {
    flops += timesRun(op) * op.flops();
    return WalkResult::skip();
  });
  return flops;
}

Plan::Stage describeStage(ModuleOp stage, const Target &target) {
  Plan::Stage described{.peakBytes = MemoryPlan(stage, target).peakBytes, .flops = flopsOf(stage)};
  for (StateOp state : stage.getOps<StateOp>()) {
    if (!holdsWeights(state) || !isHeld(state))
      continue;
    described.parameters += cast<ShapedType>(state.getType()).getNumElements();
    described.last = state.getSymName();
    if (described.first.empty())
      described.first = described.last;
  }
  return described;
}

} // namespace

Plan::Plan(ModuleOp module, const ProgramOptions &options)
    : options(options), memory(module, Target::of(options.arch)) {
  if (auto words = module->getAttrOfType<StringAttr>(attr::lossInWords))
    loss = words.str();
  mesh = meshOf(memory.stage);
  if (memory.stage != module)
    for (ModuleOp stage : stagesOf(module))
      stages.push_back(describeStage(stage, Target::of(options.arch)));
  describeState(module);
  countWork(memory.stage);
}

void Plan::describeState(ModuleOp module) {
  DenseSet<StringRef> written;
  module.walk([&](WriteOp write) { written.insert(write.getState()); });
  module.walk([&](DownloadOp write) { written.insert(write.getState()); });
  DenseSet<StringRef> seen;
  for (ModuleOp stage : stagesOf(module)) {
    for (StateOp op : stage.getOps<StateOp>()) {
      if (!isHeld(op) || op->hasAttr(localAttrName) || !seen.insert(op.getSymName()).second)
        continue;
      auto type = cast<ShapedType>(op.getType());
      state.push_back({op.getSymName().str(), stringifyStateKind(op.getKind()).str(),
                       type.getShape(), localType(op).getShape(), describeSplits(op),
                       holderOf(op)});
      if (holdsWeights(op)) {
        parameters += type.getNumElements();
        trainedParameters += written.contains(op.getSymName()) ? type.getNumElements() : 0;
      }
    }
  }
}

void Plan::countWork(ModuleOp stage) {
  flops = flopsOf(stage);
  auto count = [&](Operation *op, int64_t bytes) {
    Traffic &total = traffic[op->getName().stripDialect().str()];
    total.calls += timesRun(op);
    total.bytes += timesRun(op) * bytes;
  };
  mainFunction(stage).walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (isa<FusionOp, LibraryCall>(op)) {
      auto fusion = dyn_cast<FusionOp>(op);
      kernelBytes += fusion ? timesRun(op) * bytesMoved(op) : 0;
      if (!fusion || !fusion.getBatched() || !Target::of(options.arch).batchesLaunches)
        (fusion ? kernelLaunches : libraryCalls) += timesRun(op);
      return WalkResult::skip();
    }
    if (isCollective(op))
      count(op, ringBytes(op, axisSize(stage, op->getAttrOfType<StringAttr>("axis"))));
    else if (auto send = dyn_cast<SendOp>(op))
      count(op, llvm::sum_of(llvm::map_range(send.getValues(), bytesOf), int64_t{0}));
    return WalkResult::advance();
  });
}

int64_t Plan::trafficBytes() const {
  int64_t bytes = 0;
  for (const auto &[name, total] : traffic)
    bytes += total.bytes;
  return bytes;
}

std::string Plan::summary() const {
  std::string batch = text("batches of ", *options.batchSize);
  if (options.gradAccum > 1)
    batch += text(" in ", options.gradAccum, " micro-batches");
  for (const auto &[name, size] : options.dims)
    batch += text(", ", name, "=", size);
  std::string state = formatBytes(memory.stateBytes) + " of state";
  return text("  model     ", formatCount(parameters), " parameters, ",
              options.inference
                  ? "for inference"
                  : text(formatCount(trainedParameters), " trained by ", options.optimizer),
              " in ", options.mixedPrecision == "no" ? "fp32" : options.mixedPrecision, "\n",
              loss.empty() ? "" : text("  loss      ", loss, "\n"), "  strategy  ",
              options.strategy, " on ", *options.devices, " x ", options.target,
              mesh.size() > 1 ? " as " + options.mesh->brief() : "", " (", options.arch, "), ",
              batch, "\n", "  a device  holds ",
              isComplete() ? text(formatBytes(memory.peakBytes), " (", state, ")") : state,
              "; a step is ", formatCount(flops), " FLOP and sends ", formatBytes(trafficBytes()),
              "\n", memory.summary(options.recompute),
              trials.empty() ? "" : text("  auto      ", summarizeTrials(trials), "\n"));
}

std::string Plan::explanation() const {
  size_t width = 0;
  for (const Tensor &tensor : state)
    width = std::max(width, tensor.name.size());
  std::string result = "Plan\n" + summary() + "\nState\n";
  for (const Tensor &tensor : state)
    result += llvm::formatv(
        "  {0}  {1,-9}  {2,-16}  {3}{4}{5}\n", llvm::left_justify(tensor.name, width), tensor.kind,
        formatShape(tensor.shape), tensor.sharding,
        tensor.sharding == "whole" ? "" : ", " + formatShape(tensor.localShape) + " each",
        tensor.stage ? text(", on stage ", *tensor.stage) : "");
  if (!stages.empty())
    result += text("\nStages, on the ", options.pipelineSchedule,
                   " schedule (what follows is for the fullest)\n");
  for (auto [number, stage] : llvm::enumerate(stages))
    result += llvm::formatv("  {0,2}  {1,7} parameters  {2,7} FLOP  {3,10}  {4} ... {5}\n", number,
                            formatCount(stage.parameters), formatCount(stage.flops),
                            formatBytes(stage.peakBytes), stage.first, stage.last);
  result += (isComplete() ? memory.explanation() : "") + "\nEach step, on each device\n";
  if (isComplete())
    result += llvm::formatv("  {0,6} library calls\n  {1,6} generated kernels, moving {2}\n",
                            libraryCalls, kernelLaunches, formatBytes(kernelBytes));
  for (const auto &[name, total] : traffic)
    result +=
        llvm::formatv("  {0,6} {1}, sending {2}\n", total.calls, name, formatBytes(total.bytes));
  return result + (isComplete() ? explainForecast(forecast) : "") + explainTrials(trials);
}

Json Plan::toJson() const {
  Json axes = Json::object();
  for (const auto &[name, size] : mesh)
    axes[name] = size;
  Json dims = Json::object();
  for (const auto &[name, size] : options.dims)
    dims[name] = size;
  Json collectives = Json::object();
  for (const auto &[name, total] : traffic)
    collectives[name] = Json{{"calls", total.calls}, {"bytes", total.bytes}};
  Json tensors = Json::array();
  for (const Tensor &tensor : state)
    tensors.push_back(Json{{"name", tensor.name},
                           {"kind", tensor.kind},
                           {"shape", tensor.shape},
                           {"local_shape", tensor.localShape},
                           {"sharding", tensor.sharding},
                           {"stage", jsonOrNull(tensor.stage)}});
  Json pipeline = Json::array();
  for (const Stage &stage : stages)
    pipeline.push_back(Json{
        {"parameters", stage.parameters}, {"peak_bytes", stage.peakBytes}, {"flops", stage.flops}});
  Json plan{{"devices", *options.devices},
            {"mesh", std::move(axes)},
            {"strategy", options.strategy},
            {"target", options.target},
            {"arch", options.arch},
            {"mixed_precision", options.mixedPrecision},
            {"optimizer", options.optimizer},
            {"batch_size", *options.batchSize},
            {"grad_accum", options.gradAccum},
            {"dims", std::move(dims)},
            {"parameters", parameters},
            {"trained_parameters", trainedParameters},
            {"traffic_bytes", trafficBytes()},
            {"collectives", std::move(collectives)},
            {"flops", flops},
            {"kernel_launches", kernelLaunches},
            {"kernel_bytes", kernelBytes},
            {"library_calls", libraryCalls},
            {"stages", std::move(pipeline)},
            {"state", std::move(tensors)}};
  memory.addTo(plan);
  plan["predicted"] = acc::toJson(forecast);
  plan["recompute"] = options.recompute;
  plan["pipeline_schedule"] = options.pipelineSchedule;
  plan["offload"] = options.offload;
  plan["offload_dir"] = options.offloadFolder;
  plan["offload_activations"] = options.offloadsActivations;
  plan["sequence_parallel"] = options.sequenceParallel;
  plan["candidates"] = acc::toJson(trials);
  if (!isComplete())
    for (const char *key : {"peak_bytes", "memory", "largest_tensors", "predicted",
                            "kernel_launches", "kernel_bytes", "library_calls"})
      plan[key] = nullptr;
  return plan;
}

} // namespace acc
