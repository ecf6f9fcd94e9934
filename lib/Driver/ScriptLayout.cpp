#include "ScriptLayout.h"

#include "acc/IR/Module.h"
#include "acc/IR/Offload.h"
#include "acc/IR/Script.h"
#include "acc/IR/Stages.h"
#include "acc/Program/Isolation.h"

namespace acc {

namespace json = llvm::json;

namespace {

json::Array describeSplits(ArrayAttr splits) {
  json::Array triples;
  for (SplitAttr split : splitsIn(splits))
    triples.push_back(json::Array{split.getAxis().str(), split.getDim(), split.getTile()});
  return triples;
}

json::Object describeInputs(func::FuncOp main, const program::Function &function) {
  json::Object inputs;
  for (auto [index, input] : llvm::enumerate(function.inputs)) {
    json::Array ranges;
    for (const program::IndexRange &range : input.ranges)
      ranges.push_back(json::Object{
          {"limit", range.limit}, {"ignored", range.ignored}, {"subject", range.subject}});
    auto splits = main.getArgAttrOfType<ArrayAttr>(index, attr::splits);
    inputs[input.name] = json::Object{{"offset", input.offset - function.feed.offset},
                                      {"splits", describeSplits(splits)},
                                      {"shape", input.rowShape},
                                      {"ranges", std::move(ranges)}};
  }
  return inputs;
}

/// Pairs, since names may repeat.
json::Array describeScalars(ArrayRef<program::Scalar> scalars, const program::Region &region) {
  json::Array pairs;
  for (const program::Scalar &scalar : scalars)
    pairs.push_back(json::Array{scalar.name, scalar.offset - region.offset});
  return pairs;
}

json::Array describeState(ArrayRef<ModuleOp> stages, const program::Program &program) {
  SymbolTableCollection symbols;
  json::Array described;
  for (const program::State &tensor : program.state) {
    auto state =
        symbols.getSymbolTable(stages[tensor.stage.value_or(0)]).lookup<StateOp>(tensor.name);
    bool awaitsStage = stages.size() > 1 && !tensor.stage;
    described.push_back(
        json::Object{{"name", tensor.name},
                     {"shape", tensor.shape},
                     {"type", std::string(program::name(tensor.type))},
                     {"is_offloaded", isOffloaded(state)},
                     {"view", tensor.view},
                     {"splits", describeSplits(state.getSplitsAttr())},
                     {"stage", tensor.stage},
                     {"is_decided", !state->hasAttr(attr::undecided) && !awaitsStage}});
  }
  return described;
}

json::Object describeStage(const program::Program &stage) {
  const program::Function &function = *stage.train;
  // A GPU first tries each call out by itself, with stand-ins for the script's tensors.
  int64_t ofWarmUp = stage.target == "cuda" ? program::isolationBytes(function, stage.mesh) : 0;
  return json::Object{{"scratch_bytes", std::max(function.arenaBytes, ofWarmUp)},
                      {"feed_bytes", function.feed.bytes},
                      {"scalars", describeScalars(function.scalars, function.feed)}};
}

} // namespace

/// The inputs and the results lie alike on all stages.
json::Object describeScriptFunction(ModuleOp module, const program::Program &program) {
  const program::Function &function = *program.train;
  SmallVector<ModuleOp> stages = stagesOf(module);
  func::FuncOp main = mainFunction(stages.front());
  json::Array described;
  described.push_back(describeStage(program));
  for (const program::Program &stage : program.laterStages)
    described.push_back(describeStage(stage));
  return json::Object{{"stages", std::move(described)},
                      {"fetch_bytes", function.fetch.bytes},
                      {"micro_batches", integerAttr(main, attr::microBatches, 1)},
                      {"inputs", describeInputs(main, function)},
                      {"results", describeScalars(function.results, function.fetch)},
                      {"state", describeState(stages, program)}};
}

} // namespace acc
