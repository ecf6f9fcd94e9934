#include "planner/MemoryPlan.h"

#include "acc/IR/Blocks.h"
#include "acc/IR/Derived.h"
#include "acc/IR/Module.h"
#include "acc/IR/Offload.h"
#include "acc/IR/Precision.h"
#include "acc/IR/Stages.h"
#include "acc/Program/Workspaces.h"
#include "acc/Support/Text.h"

#include "llvm/Support/FormatVariadic.h"

namespace acc {

namespace {

constexpr size_t tensorsNamed = 8;
constexpr std::array kindNames{"weights",     "optimizer",     "narrow copies", "gradients",
                               "activations", "communication", "host copies",   "batch",
                               "workspace",   "communicators", "gaps"};

StringRef kindOf(StateOp state) {
  return state->hasAttr(derivedAttrName)        ? "narrow copies"
         : state.getKind() == StateKind::Moment ? "optimizer"
                                                : "weights";
}

MemoryPlan::Tensor describe(StringRef name, StringRef kind, ShapedType type) {
  std::string element;
  llvm::raw_string_ostream(element) << type.getElementType();
  return {name.str(), kind.str(), element, type.getShape(),
          type.getNumElements() * byteSize(type.getElementType())};
}

/// oneDNN may want each of a convolution's tensors in a layout of its own, beside the arena.
int64_t cpuWorkspaceOf(func::FuncOp function) {
  int64_t bytes = 0;
  function.walk([&](ConvolutionOp op) {
    bytes = std::max(bytes, bytesOf(op.getLhs()) + bytesOf(op.getRhs()) + bytesOf(op));
  });
  return bytes;
}

} // namespace

MemoryPlan::MemoryPlan(ModuleOp module, const Target &target) {
  for (ModuleOp candidate : stagesOf(module)) {
    MemoryPlan plan;
    plan.stage = candidate;
    plan.measure(target);
    if (!stage || plan.peakBytes > peakBytes)
      *this = std::move(plan);
  }
}

void MemoryPlan::measure(const Target &target) {
  ModuleOp module = stage;
  recomputedBlocks = integerAttr(module, attr::recomputedBlocks, 0);
  logitChunks = integerAttr(module, attr::logitChunks, 1);
  fp8Products = integerAttr(module, attr::fp8Products, 0);
  func::FuncOp function = mainFunction(module);
  auto arena = module->getAttrOfType<DictionaryAttr>(attr::arena);
  for (StringRef kind : kindNames)
    kinds[kind] = 0;
  auto add = [&](Tensor tensor) {
    kinds.find(StringRef(tensor.kind))->second += tensor.bytes;
    largest.push_back(std::move(tensor));
  };
  for (StateOp state : module.getOps<StateOp>()) {
    Tensor tensor = describe(state.getSymName(), kindOf(state), localType(state));
    (isOffloaded(state) ? hostBytes : stateBytes) += tensor.bytes;
    if (!isOffloaded(state))
      add(std::move(tensor));
  }
  if (auto alive = module->getAttrOfType<ArrayAttr>(attr::peak))
    for (auto entry : alive.getAsRange<DictionaryAttr>())
      add(describe(entry.getAs<StringAttr>("name"), entry.getAs<StringAttr>("kind"),
                   cast<ShapedType>(entry.getAs<TypeAttr>("type").getValue())));
  llvm::sort(largest, [](const Tensor &a, const Tensor &b) {
    return std::tie(b.bytes, a.name) < std::tie(a.bytes, b.name);
  });
  largest.resize(std::min(largest.size(), tensorsNamed));

  int64_t feed = arena.getAs<DenseI64ArrayAttr>("feed")[1];
  int64_t waiting = target.waitingFeeds * feed;
  kinds["batch"] = feed + waiting + arena.getAs<DenseI64ArrayAttr>("fetch")[1];
  int64_t ofLibraries = target.hasLibraryBuffers ? program::bytesOfCommunicators(meshOf(module))
                                                 : cpuWorkspaceOf(function);
  kinds[target.hasLibraryBuffers ? "communicators" : "workspace"] = ofLibraries;
  if (auto planned = arena.getAs<IntegerAttr>("workspace"))
    kinds["workspace"] = planned.getInt();
  sharedBytes = arena.getAs<IntegerAttr>("state").getInt();
  peakBytes = arena.getAs<IntegerAttr>("bytes").getInt() + sharedBytes + waiting + ofLibraries;
  int64_t named = 0;
  for (int64_t bytes : llvm::make_second_range(kinds))
    named += bytes;
  kinds["gaps"] = peakBytes - named;

  function.walk([&](Operation *op) {
    if (isHostCopy(op))
      hostTrafficBytes += timesRun(op) * bytesOf(op->getResult(0));
  });
}

std::string MemoryPlan::summary(StringRef recompute) const {
  std::vector<std::string> parts;
  if (recomputedBlocks > 0)
    parts.push_back(
        text("recomputes ", recomputedBlocks, recomputedBlocks > 1 ? " blocks" : " block"));
  else if (recompute != "none")
    parts.emplace_back(recompute == "auto" ? "recomputes no block" : "has no block to recompute");
  if (logitChunks > 1)
    parts.push_back(text("makes the logits in ", logitChunks, " chunks"));
  if (hostBytes > 0)
    parts.push_back(text("keeps ", formatBytes(hostBytes), " on the host and copies ",
                         formatBytes(hostTrafficBytes), " a step"));
  return parts.empty() ? "" : text("  to fit    it ", join(parts, ", "), "\n");
}

std::string MemoryPlan::explanation() const {
  std::string result = "\nMemory on each device, at its peak\n";
  for (auto [kind, bytes] : kinds)
    if (bytes > 0)
      result += llvm::formatv("  {0,-14} {1,10}\n", kind, formatBytes(bytes));
  result += llvm::formatv("  {0,-14} {1,10}\n\nThe largest tensors then\n", "in all",
                          formatBytes(peakBytes));
  for (const Tensor &tensor : largest)
    result +=
        llvm::formatv("  {0,-14} {1,10}  {2} {3}  {4}\n", tensor.kind, formatBytes(tensor.bytes),
                      tensor.type, formatShape(tensor.shape), tensor.name);
  return result;
}

void MemoryPlan::addTo(Json &plan) const {
  Json byKind;
  for (auto [kind, bytes] : kinds)
    byKind[llvm::join(llvm::split(kind, ' '), "_")] = bytes;
  Json tensors = Json::array();
  for (const Tensor &tensor : largest)
    tensors.push_back(Json{{"name", tensor.name},
                           {"kind", tensor.kind},
                           {"type", tensor.type},
                           {"shape", tensor.shape},
                           {"bytes", tensor.bytes}});
  plan["peak_bytes"] = peakBytes;
  plan["state_bytes"] = stateBytes;
  plan["memory"] = std::move(byKind);
  plan["largest_tensors"] = std::move(tensors);
  plan["host_bytes"] = hostBytes;
  plan["host_traffic_bytes"] = hostTrafficBytes;
  plan["recomputed_blocks"] = recomputedBlocks;
  plan["logit_chunks"] = logitChunks;
  plan["fp8_products"] = fp8Products;
}

} // namespace acc
