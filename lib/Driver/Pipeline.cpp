#include "Pipeline.h"

#include "Plugins.h"

#include "acc/IR/Stages.h"
#include "acc/IR/StateLayout.h"
#include "acc/Passes/Passes.h"

namespace acc {

namespace {

LegalizeAttentionOptions attentionLibraryOf(const ProgramOptions &options) {
  SmallVector<std::string> declined(options.decomposed.begin(), options.decomposed.end());
  if (options.target != "cuda")
    return {.widthMultiple = 1, .widest = INT64_MAX, .declined = declined};
  // cuDNN has no fp32 attention, and only Hopper's takes heads wider than 128.
  int64_t widest = options.arch == "sm_90" ? 256 : 128;
  // On Blackwell for data centres, its deterministic backward pass takes no bias and no dropout.
  bool isPlainOnly = options.arch.starts_with("sm_10") && !options.inference;
  return {.widthMultiple = 8,
          .widest = options.mixedPrecision == "no" ? 0 : widest,
          .plainOnly = isPlainOnly,
          .declined = declined};
}

/// What is done along one axis of the mesh.
struct AxisPasses {
  std::string axis;
  std::unique_ptr<Pass> seed;
};

/// Layers are split first, while the ops still show their structure. Shards come before replicas,
/// which then exchange only their own shard of each gradient.
std::vector<AxisPasses> axesOf(const ProgramOptions &options, const Mesh &mesh,
                               bool choosesLayers) {
  std::vector<AxisPasses> axes;
  if (mesh.tp > 1)
    axes.push_back({tensorAxis.str(), createSeedLayers({mesh.tp, choosesLayers})});
  if (mesh.fsdp > 1)
    axes.push_back({"fsdp", createSeedShardings({"fsdp", mesh.fsdp, /*last=*/mesh.dp == 1})});
  if (mesh.dp > 1)
    axes.push_back(
        {"dp", createSeedShardings(
                   {options.strategy.starts_with("zero") ? options.strategy : "ddp", mesh.dp})});
  return axes;
}

} // namespace

std::vector<Phase> buildPipeline(const ProgramOptions &options, const FunctionOptions &function) {
  std::vector<Phase> phases;
  auto begin = [&](const char *name) { phases.push_back({name}); };
  auto add = [&](auto... passes) { (phases.back().passes.push_back(std::move(passes)), ...); };
  Mesh mesh = options.mesh.value_or(Mesh());

  bool trains = function.kind == FunctionKind::Train;
  bool isScript = function.kind == FunctionKind::Script;

  begin("import");

  begin("simplify");
  if (function.rows)
    add(createRebatch({*function.rows}));
  if (trains || function.followsTraining)
    add(createSelectParameters({llvm::to_vector(options.train), llvm::to_vector(options.freeze)}));
  if (isScript)
    add(createMaskRows());
  else if (function.kind == FunctionKind::Predict)
    add(createMaskRows(), createSelectOutputs({.all = options.inference}));
  else
    add(createAddLoss({options.loss, trains ? "train" : "evaluate"}),
        createMaskRows({.runningTotals = !trains}));
  add(createSimplify(), createRaiseComposites(), createRaiseAttention(),
      createLegalizeAttention(attentionLibraryOf(options)));
  if (options.target == "cuda")
    add(createNormalizeBias());
  add(createSimplify(), createCheckIndices());
  if (!options.pins.empty())
    add(createPinShardings({llvm::to_vector(options.pins), mesh.axes()}));
  if (mesh.tp > 1)
    add(createUnpackWeights({.choose = !function.followsTraining}), createSimplify());

  begin("differentiate");
  if (mesh.pp > 1)
    add(createAssignStages({.stages = mesh.pp,
                            .elementFlops = options.target == "cuda" ? 200 : 10,
                            .choose = !function.followsTraining}));
  bool isFp8 = options.mixedPrecision == "fp8", isFp16 = options.mixedPrecision == "fp16";
  if ((trains || isScript) && (options.recompute != "none" || isFp8))
    add(createMarkBlocks());
  if (trains || isScript)
    add(createDifferentiate({.scalesLoss = trains && isFp16}));
  add(createDecompose(), createSimplify());

  begin("precision");
  if (!isScript)
    add(createNarrowFrozen({.all = options.inference}));
  if (options.mixedPrecision != "no")
    add(createMixPrecision({isFp16}));

  begin("optimizer");
  if (trains)
    add(createAddOptimizer({options.optimizer}), createSimplify());

  begin("accumulate");
  add(createAccumulate(
      {trains || isScript ? options.gradAccum : 1, /*exact=*/!options.gradAccumIsGiven}));
  if (isFp8)
    add(createQuantizeProducts());

  begin("shard");
  std::vector<AxisPasses> axes = axesOf(options, mesh, !function.followsTraining);
  for (auto &[axis, seed] : axes) {
    add(std::move(seed),
        createPropagateShardings({axis, options.sequenceParallel && axis == tensorAxis}));
    if (axis == axes.front().axis)
      begin("partition");
    add(createPartition({axis}), createSimplify());
  }
  // With no axis that divides the batch, seeding only takes the marks off the gradients.
  if (mesh.dataRanks() == 1)
    add(createSeedShardings(), createSimplify());
  if (axes.empty())
    begin("partition");
  if (mesh.pp > 1)
    add(createSplitStages({mesh.pp}));

  appendDevicePhases(phases, options, function);
  addUserPasses(phases, options);
  return phases;
}

std::vector<std::string> phaseNames() {
  std::vector<std::string> names;
  for (const Phase &phase : buildPipeline({}, {}))
    names.push_back(phase.name);
  return names;
}

} // namespace acc
