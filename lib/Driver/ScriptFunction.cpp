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
                      {"axis", dataAxisOf(options.strategy)},
                      {"memory_limit", givenLimit},
                      {"runtime", findRuntime(options.target).string()},
                      {"ops", supportedOps()}};
}

json::Object describeInputs(const program::Function &function) {
  json::Object inputs;
  for (const program::Input &input : function.inputs) {
    json::Array ranges;
    for (const program::IndexRange &range : input.ranges)
      ranges.push_back(json::Object{
          {"limit", range.limit}, {"ignored", range.ignored}, {"subject", range.subject}});
    inputs[input.name] = json::Object{{"offset", input.offset - function.feed.offset},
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

json::Object describeFunction(const program::Program &program, int64_t microBatches) {
  const program::Function &function = *program.train;
  json::Array state;
  for (const program::State &tensor : program.state) {
    json::Value split = nullptr;
    if (!tensor.splits.empty())
      split = json::Array{tensor.splits.front().dim, tensor.splits.front().tile};
    state.push_back(json::Array{tensor.name, tensor.shape, std::move(split)});
  }
  return json::Object{{"scratch_bytes", function.arenaBytes},
                      {"feed_bytes", function.feed.bytes},
                      {"fetch_bytes", function.fetch.bytes},
                      {"micro_batches", microBatches},
                      {"inputs", describeInputs(function)},
                      {"scalars", describeScalars(function.scalars, function.feed)},
                      {"results", describeScalars(function.results, function.fetch)},
                      {"state", std::move(state)}};
}

std::string explain(const Plan &plan, const program::Function &function) {
  std::string line = text(formatBytes(plan.stateBytes), " of the script's tensors, ",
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
  PhaseRunner runner(*module, options.dumpFolder);
  for (Phase &phase : buildPipeline(options.program, {FunctionKind::Script}))
    if (failed(runner.run(std::move(phase))))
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
  json::Object described =
      describeFunction(program, integerAttr(mainFunction(*module), attr::microBatches, 1));
  if (options.explain)
    described["explanation"] = explain(Plan(*module, chosen), *program.train);
  return described;
}

} // namespace

void compileScriptFunction(Options options) {
  std::optional<int64_t> givenLimit = options.program.memoryLimit;
  chooseMachine(options.program);
  chooseMesh(options.program, /*resizes=*/false);
  if (options.model.empty()) {
    llvm::outs() << json::Value(describeMachine(options.program, givenLimit)) << "\n";
    return;
  }
  DialectRegistry registry;
  registerDialects(registry);
  MLIRContext context(registry);
  context.loadAllAvailableDialects();
  Diagnostics diagnostics(context, options.strict);
  try {
    llvm::outs() << json::Value(compile(options, context, diagnostics)) << "\n";
  } catch (const RunError &error) {
    throw RunError(text(error.what(), ":\n", diagnostics.takeErrors()));
  }
}

} // namespace acc
