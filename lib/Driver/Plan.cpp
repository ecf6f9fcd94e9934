#include "Plan.h"

#include "acc/IR/Fusion.h"
#include "acc/IR/Module.h"
#include "acc/Support/Text.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

namespace acc {

namespace {

/// What one device sends when a ring runs the collective.
int64_t ringBytes(Operation *op, int64_t devices) {
  int64_t whole = std::max(bytesOf(op->getOperand(0)), bytesOf(op->getResult(0)));
  return (isa<AllReduceOp>(op) ? 2 : 1) * whole * (devices - 1) / devices;
}

int64_t timesRun(Operation *op) {
  auto loop = op->getParentOfType<LoopOp>();
  return loop ? static_cast<int64_t>(loop.getCount()) * timesRun(loop) : 1;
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

} // namespace

Plan::Plan(ModuleOp module, ProgramOptions options) : options(std::move(options)) {
  for (AxisAttr axis : meshOf(module))
    mesh.emplace_back(axis.getName().str(), axis.getSize());
  peakBytes =
      module->getAttrOfType<DictionaryAttr>(attr::arena).getAs<IntegerAttr>("bytes").getInt();
  DenseSet<StringRef> written;
  for (WriteOp write : mainFunction(module).getOps<WriteOp>())
    written.insert(write.getState());
  for (StateOp op : module.getOps<StateOp>()) {
    auto type = cast<ShapedType>(op.getType());
    RankedTensorType local = localType(op);
    state.push_back({op.getSymName().str(), stringifyStateKind(op.getKind()).str(), type.getShape(),
                     local.getShape(), describeSplits(op)});
    stateBytes += local.getNumElements() * byteSize(local.getElementType());
    if (op.getKind() == StateKind::Parameter || op.getKind() == StateKind::Frozen) {
      parameters += type.getNumElements();
      trainedParameters += written.contains(op.getSymName()) ? type.getNumElements() : 0;
    }
  }
  mainFunction(module).walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (auto costed = dyn_cast<Costed>(op)) {
      flops += timesRun(op) * costed.flops();
      auto fusion = dyn_cast<FusionOp>(op);
      kernelBytes += fusion ? timesRun(op) * bytesMoved(op) : 0;
      if (!fusion || !fusion.getBatched() || this->options.target != "cuda")
        (fusion ? kernelLaunches : libraryCalls) += timesRun(op);
      return WalkResult::skip();
    }
    if (isCollective(op)) {
      Traffic &total = traffic[op->getName().stripDialect().str()];
      total.calls += timesRun(op);
      total.bytes +=
          timesRun(op) * ringBytes(op, axisSize(module, op->getAttrOfType<StringAttr>("axis")));
    }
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
  return text("  model     ", formatCount(parameters), " parameters, ",
              options.inference
                  ? "for inference"
                  : text(formatCount(trainedParameters), " trained by ", options.optimizer),
              " in ", options.mixedPrecision == "no" ? "fp32" : options.mixedPrecision, "\n",
              "  strategy  ", options.strategy, " on ", *options.devices, " x ", options.target,
              mesh.size() > 1 ? " as " + options.mesh->str() : "", " (", options.arch, "), ", batch,
              "\n", "  a device  holds ", formatBytes(peakBytes), " (", formatBytes(stateBytes),
              " of state); a step is ", formatCount(flops), " FLOP and sends ",
              formatBytes(trafficBytes()), "\n");
}

std::string Plan::explanation() const {
  size_t width = 0;
  for (const Tensor &tensor : state)
    width = std::max(width, tensor.name.size());
  std::string result = "Plan\n" + summary() + "\nState\n";
  for (const Tensor &tensor : state)
    result += llvm::formatv(
        "  {0}  {1,-9}  {2,-16}  {3}{4}\n", llvm::left_justify(tensor.name, width), tensor.kind,
        formatShape(tensor.shape), tensor.sharding,
        tensor.sharding == "whole" ? "" : ", " + formatShape(tensor.localShape) + " each");
  result += text("\nMemory on each device\n  state                ", formatBytes(stateBytes),
                 "\n  everything else      ", formatBytes(peakBytes - stateBytes),
                 "\n\nEach step, on each device\n");
  result += llvm::formatv("  {0,6} library calls\n  {1,6} generated kernels, moving {2}\n",
                          libraryCalls, kernelLaunches, formatBytes(kernelBytes));
  for (const auto &[name, total] : traffic)
    result +=
        llvm::formatv("  {0,6} {1}, sending {2}\n", total.calls, name, formatBytes(total.bytes));
  return result;
}

std::string Plan::json() const {
  namespace json = llvm::json;
  // A name from the model may be any bytes, and JSON is UTF-8.
  auto asText = [](StringRef name) {
    return json::isUTF8(name) ? name.str() : json::fixUTF8(name);
  };
  json::Object axes;
  for (const auto &[name, size] : mesh)
    axes[name] = size;
  json::Object dims;
  for (const auto &[name, size] : options.dims)
    dims[asText(name)] = size;
  json::Object collectives;
  for (const auto &[name, total] : traffic)
    collectives[name] = json::Object{{"calls", total.calls}, {"bytes", total.bytes}};
  json::Array tensors;
  for (const Tensor &tensor : state)
    tensors.push_back(json::Object{{"name", asText(tensor.name)},
                                   {"kind", tensor.kind},
                                   {"shape", tensor.shape},
                                   {"local_shape", tensor.localShape},
                                   {"sharding", tensor.sharding}});
  json::Object plan{{"devices", *options.devices},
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
                    {"peak_bytes", peakBytes},
                    {"state_bytes", stateBytes},
                    {"traffic_bytes", trafficBytes()},
                    {"collectives", std::move(collectives)},
                    {"flops", flops},
                    {"kernel_launches", kernelLaunches},
                    {"kernel_bytes", kernelBytes},
                    {"library_calls", libraryCalls},
                    {"state", std::move(tensors)}};
  return llvm::formatv("{0:2}\n", json::Value(std::move(plan)));
}

} // namespace acc
