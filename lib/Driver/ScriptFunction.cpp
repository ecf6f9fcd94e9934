#include "ScriptFunction.h"

#include "Defaults.h"
#include "Diagnostics.h"
#include "Packaging.h"
#include "Pipeline.h"
#include "Plan.h"

#include "acc/Codegen/Codegen.h"
#include "acc/IR/Script.h"
#include "acc/Passes/Passes.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include "llvm/Support/JSON.h"

namespace acc {

namespace {

namespace json = llvm::json;

json::Object describeMachine(const ProgramOptions &options, std::optional<int64_t> givenLimit) {
  return json::Object{{"target", options.target},
                      {"arch", options.arch},
                      {"strategy", options.strategy},
                      {"devices", *options.devices},
                      {"axes", json::Array(options.mesh->axes())},
                      {"mesh", options.mesh->str()},
                      {"memory_limit", givenLimit},
                      {"runtime", findRuntime(options.target).string()},
                      {"ops", supportedOps()}};
}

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

json::Array describeState(ModuleOp module, const program::Program &program) {
  SymbolTable symbols(module);
  json::Array described;
  for (const program::State &tensor : program.state) {
    auto state = symbols.lookup<StateOp>(tensor.name);
    described.push_back(json::Object{{"name", tensor.name},
                                     {"shape", tensor.shape},
                                     {"type", std::string(program::name(tensor.type))},
                                     {"is_offloaded", false},
                                     {"view", tensor.view},
                                     {"splits", describeSplits(state.getSplitsAttr())},
                                     {"is_decided", !state->hasAttr(attr::undecided)}});
  }
  return described;
}

json::Object describeFunction(ModuleOp module, const program::Program &program) {
  const program::Function &function = *program.train;
  func::FuncOp main = mainFunction(module);
  return json::Object{{"scratch_bytes", function.arenaBytes},
                      {"feed_bytes", function.feed.bytes},
                      {"fetch_bytes", function.fetch.bytes},
                      {"micro_batches", integerAttr(main, attr::microBatches, 1)},
                      {"inputs", describeInputs(main, function)},
                      {"scalars", describeScalars(function.scalars, function.feed)},
                      {"results", describeScalars(function.results, function.fetch)},
                      {"state", describeState(module, program)}};
}

std::string explain(const Plan &plan, const program::Function &function) {
  std::string line = text(formatBytes(plan.memory.stateBytes), " of the script's tensors, ",
                          formatBytes(function.arenaBytes), " to work in, ", plan.libraryCalls,
                          " library calls, ", plan.kernelLaunches, " generated kernels");
  for (const auto &[collective, traffic] : plan.traffic)
    line += text(", ", traffic.calls, " ", collective, " sending ", formatBytes(traffic.bytes));
  return line;
}

OwningOpRef<ModuleOp> lower(const Options &options, MLIRContext &context) {
  OwningOpRef<ModuleOp> module = Source::open(options.model, context)->import({});
  if (!module)
    return nullptr;
  func::FuncOp function = mainFunction(*module);
  function.setName(scriptFunctionName);
  function->setAttr(attr::whyNoBatch, StringAttr::get(&context, "each input has its own rows"));
  if (failed(PhaseRunner(*module, {options.dumpFolder})
                 .run(buildPipeline(options.program, {FunctionKind::Script}))))
    return nullptr;
  return module;
}

json::Object compile(const Options &options, MLIRContext &context, Diagnostics &diagnostics) {
  const ProgramOptions &chosen = options.program;
  OwningOpRef<ModuleOp> module = lower(options, context);
  if (!module)
    throw InputError(diagnostics.takeErrors());
  diagnostics.report();
  FailureOr<program::Function> function =
      emitFunction(*module, {chosen.target == "cuda", chosen.arch},
                   options.dumpFolder.empty() ? "" : options.dumpFolder / "kernels");
  if (failed(function))
    throw RunError("a kernel could not be generated");
  program::Program program{.target = chosen.target,
                           .arch = chosen.arch,
                           .strategy = chosen.strategy,
                           .mesh = emitMesh(*module),
                           .state = emitState(*module)};
  program.train.emplace(std::move(*function));
  writeFile(options.output, program::serialize(program));
  json::Object described = describeFunction(*module, program);
  if (options.explain)
    described["explanation"] = explain(Plan(*module, chosen), *program.train);
  return described;
}

/// Refuses a malformed --shard before the script starts.
void checkPins(const ProgramOptions &options, MLIRContext &context, Diagnostics &diagnostics) {
  OpBuilder b(&context);
  OwningOpRef<ModuleOp> empty = ModuleOp::create(b.getUnknownLoc());
  b.setInsertionPointToStart(empty->getBody());
  auto main =
      func::FuncOp::create(b, empty->getLoc(), scriptFunctionName, b.getFunctionType({}, {}));
  b.setInsertionPointToStart(main.addEntryBlock());
  func::ReturnOp::create(b, main.getLoc());
  Phase phase;
  phase.passes.push_back(createPinShardings({llvm::to_vector(options.pins), options.mesh->axes()}));
  if (failed(PhaseRunner(*empty).run(std::move(phase))))
    throw InputError(diagnostics.takeErrors());
}

} // namespace

void compileScriptFunction(Options options) {
  std::optional<int64_t> givenLimit = options.program.memoryLimit;
  chooseMachine(options.program);
  chooseMesh(options.program, /*resizes=*/false);
  DialectRegistry registry;
  registerDialects(registry);
  MLIRContext context(registry);
  context.loadAllAvailableDialects();
  Diagnostics diagnostics(context, options.strict);
  if (options.model.empty()) {
    checkPins(options.program, context, diagnostics);
    llvm::outs() << json::Value(describeMachine(options.program, givenLimit)) << "\n";
    return;
  }
  try {
    llvm::outs() << json::Value(compile(options, context, diagnostics)) << "\n";
  } catch (const RunError &error) {
    throw RunError(text(error.what(), ":\n", diagnostics.takeErrors()));
  }
}

} // namespace acc
