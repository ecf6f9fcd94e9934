#include "pipeline/Pipeline.h"

#include "pipeline/Plugins.h"

#include "acc/IR/Stages.h"
#include "acc/IR/StateLayout.h"
#include "acc/Passes/Passes.h"
#include "acc/Target/Target.h"

namespace acc {

namespace {

bool takesLimits(const ProgramOptions &options) {
  return (Target::of(options.arch).attention.hasLimitedGradient || options.inference) &&
         llvm::none_of(options.decomposed, [](StringRef kind) { return kind.contains("limits"); });
}

LegalizeAttentionOptions attentionOptions(const ProgramOptions &options,
                                          const Target::AttentionLibrary &library) {
  return {.widthMultiple = library.widthMultiple,
          .widest = options.mixedPrecision == "no" && !library.takesFp32 ? 0 : library.widestHead,
          .plainOnly = !library.hasFullGradient && !options.inference,
          .takesLimits = takesLimits(options),
          .declined = llvm::to_vector(options.decomposed)};
}

/// What is done along one axis of the mesh.
struct AxisPasses {
  std::string axis;
  std::unique_ptr<Pass> seed;
};

/// Layers are split first, while the ops still show their structure. Shards come before replicas,
/// which then exchange only their own shard of each gradient.
std::vector<AxisPasses> axesOf(const ProgramOptions &options, const Mesh &mesh,
                               const SeedLayersOptions &layers) {
  std::vector<AxisPasses> axes;
  if (mesh.tp > 1)
    axes.push_back({tensorAxis.str(), createSeedLayers(layers)});
  int64_t left = mesh.shards() * mesh.dp;
  for (const auto &[axis, devices] :
       {std::pair(contextAxis.str(), mesh.cp), {expertAxis.str(), mesh.ep}, {"fsdp", mesh.fsdp}})
    if (left /= devices; devices > 1)
      axes.push_back({axis, createSeedShardings({"fsdp", devices, axis, /*last=*/left == 1,
                                                 takesLimits(options)})});
  if (mesh.dp > 1)
    axes.push_back(
        {"dp", createSeedShardings(
                   {.strategy = options.strategy.starts_with("zero") ? options.strategy : "ddp",
                    .devices = mesh.dp,
                    .takesLimits = takesLimits(options)})});
  return axes;
}

} // namespace

std::vector<Phase> buildPipeline(const ProgramOptions &options, const FunctionOptions &function) {
  std::vector<Phase> phases;
  auto begin = [&](const char *name) { phases.push_back({name}); };
  auto add = [&](auto... passes) { (phases.back().passes.push_back(std::move(passes)), ...); };
  Mesh mesh = options.mesh.value_or(Mesh());

  Target target = Target::of(options.arch);
  bool addsUpdate = function.kind == FunctionKind::Train;
  bool isPartial = function.kind == FunctionKind::Complete;

  begin("import");

  begin("simplify");
  if (function.rows)
    add(createRebatch({*function.rows}));
  if (addsUpdate || function.followsTraining)
    add(createSelectParameters({llvm::to_vector(options.train), llvm::to_vector(options.freeze)}));
  if (function.kind == FunctionKind::Complete)
    add(createBoundSizes({.hasMicroBatches = function.trains && options.gradAccum > 1}),
        createMaskRows());
  else if (function.kind == FunctionKind::Predict)
    add(createMaskRows(), createSelectOutputs({.all = options.inference}));
  else
    add(createAddLoss({options.loss, addsUpdate ? "train" : "evaluate"}),
        createMaskRows({.runningTotals = !addsUpdate}));
  add(createSimplify(), createRaiseComposites(), createRaiseRouting(), createRaiseAttention(),
      createLegalizeAttention(attentionOptions(options, target.attention)));
  if (!target.attention.takesAnyBias)
    add(createNormalizeBias());
  add(createSimplify(), createCheckIndices());
  if (!options.pins.empty())
    add(createPinShardings(
        {llvm::to_vector(options.pins), llvm::to_vector(mesh.axisNames()), isPartial}));
  if (mesh.tp > 1)
    add(createUnpackWeights({.choose = !function.followsTraining}), createSimplify());

  begin("differentiate");
  if (mesh.pp > 1)
    add(createAssignStages({.stages = mesh.pp,
                            .interleaved = options.pipelineSchedule == "interleaved",
                            .elementFlops = target.elementFlops,
                            .choose = !function.followsTraining,
                            .partial = isPartial}));
  bool isFp8 = options.mixedPrecision == "fp8", isFp16 = options.mixedPrecision == "fp16";
  if (isPartial && mesh.pp == 1)
    add(createMarkEarlyResults());
  if (function.trains && options.recompute != "none")
    add(createMarkBlocks());
  if (addsUpdate)
    add(createRequestGradients());
  if (function.scalesLoss)
    add(createScaleLoss());
  add(createDifferentiate({.marksSeeds = isFp8}), createDecompose(), createSimplify());

  begin("precision");
  add(createNarrowFrozen({.all = options.inference}));
  if (options.mixedPrecision != "no")
    add(createMixPrecision({isFp16}));

  begin("optimizer");
  if (addsUpdate)
    add(createAddOptimizer({options.optimizer}), createSimplify());

  begin("accumulate");
  add(createAccumulate(
      {function.trains ? options.gradAccum : 1, /*exact=*/!options.gradAccumIsGiven}));
  add(createDecodeAtUse());
  if (isFp8)
    add(createQuantizeProducts({isPartial}));

  begin("shard");
  std::vector<AxisPasses> axes =
      axesOf(options, mesh, {mesh.tp, !function.followsTraining, isPartial});
  for (auto &[axis, seed] : axes) {
    add(std::move(seed),
        createPropagateShardings({axis, options.sequenceParallel && axis == tensorAxis}));
    if (axis == axes.front().axis)
      begin("partition");
    add(createPartition({axis}), createStripeQueries(), createSimplify());
  }
  // With no axis that divides the data, seeding only takes the marks off the gradients.
  if (mesh.shards() * mesh.dp == 1)
    add(createSeedShardings(), createSimplify());
  if (axes.empty())
    begin("partition");
  if (mesh.pp > 1)
    add(createSplitStages({mesh.pp, options.pipelineSchedule, target.elementFlops}));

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
