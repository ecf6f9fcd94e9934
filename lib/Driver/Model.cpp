#include "Model.h"

#include "Defaults.h"

#include "acc/IR/Module.h"
#include "acc/IR/Stages.h"
#include "acc/IR/StateLayout.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

namespace acc {

/// Tried in turn for a symbolic dimension: a small model's position table may be short.
constexpr std::array<int64_t, 6> guessedSizes{128, 64, 32, 16, 8, 4};

Model::Model(const Options &options, const program::Bundle *original)
    : diagnostics(context, options.strict) {
  DialectRegistry registry;
  registerDialects(registry);
  context.appendDialectRegistry(registry);
  context.loadAllAvailableDialects();
  try {
    source = original ? Source::restore(original->get(program::section::source), context)
                      : Source::open(options.model, context,
                                     {options.inputShapes, !options.program.inference});
  } catch (const InputError &error) {
    std::string details = diagnostics.takeErrors();
    throw InputError(error.what() + (details.empty() ? "" : ":\n" + details));
  }
}

static FunctionOptions describeFunction(const ProgramOptions &options,
                                        const Model::Request &request, const Source &source) {
  FunctionOptions function{.kind = options.inference ? FunctionKind::Predict : request.kind,
                           .rows = options.batchSize,
                           .listsUsage = static_cast<bool>(request.watchers.afterPass)};
  if (!request.training)
    return function;
  function.followsTraining = true;
  // A whole batch may not fit, which is why there are micro-batches.
  if (source.fixedBatch() != options.batchSize)
    function.rows = ceilDiv(*options.batchSize, options.gradAccum);
  if (request.rows)
    function.rows = request.rows;
  for (ModuleOp stage : stagesOf(request.training))
    function.reserved.push_back(
        stage->getAttrOfType<DictionaryAttr>(attr::arena).getAs<DenseI64ArrayAttr>("state")[1]);
  return function;
}

OwningOpRef<ModuleOp> Model::tryToCompile(const ProgramOptions &options, const Request &request) {
  FunctionOptions function = describeFunction(options, request, *source);
  OwningOpRef<ModuleOp> module =
      source->import({*function.rows, options.dims, function.kind == FunctionKind::Train,
                      function.kind == FunctionKind::Predict});
  if (!module)
    return nullptr;
  if (request.training) {
    adoptTensorLayouts(*module, request.training);
    adoptStages(*module, request.training);
  }
  if (std::string reason = source->whyNoBatch(); !reason.empty()) {
    mainFunction(*module)->setAttr(attr::whyNoBatch, StringAttr::get(&context, reason));
    function.rows.reset();
  }
  try {
    if (failed(PhaseRunner(*module, request.watchers)
                   .run(buildPipeline(options, function), request.lastPhase)))
      return nullptr;
  } catch (const RunError &error) {
    throw RunError(text(error.what(), ":\n", diagnostics.takeErrors()));
  }
  return module;
}

OwningOpRef<ModuleOp> Model::compile(ProgramOptions &options, const Request &request) {
  std::vector<std::string> open = source->symbolicDims();
  std::erase_if(open, [&](const std::string &name) { return options.dims.contains(name); });
  // Exporters often give one length several names, so a size that was given is the best guess.
  SetVector<int64_t> guesses;
  guesses.insert_range(llvm::make_second_range(options.dims));
  guesses.insert_range(guessedSizes);

  std::string firstErrors;
  for (int64_t guess : guesses.getArrayRef().take_front(open.empty() ? 1 : guesses.size())) {
    for (const std::string &name : open)
      options.dims[name] = guess;
    if (OwningOpRef<ModuleOp> module = withFeasibleMicroBatches(
            options, diagnostics, [&] { return tryToCompile(options, request); })) {
      if (!open.empty())
        emitRemark(UnknownLoc::get(&context))
            << "guessed " << guess << " for " << join(open, ", ")
            << "; the data corrects that at launch, and --dim NAME=SIZE sets it now";
      diagnostics.report();
      return module;
    }
    std::string errors = diagnostics.takeErrors();
    if (firstErrors.empty())
      firstErrors = open.empty() ? errors
                                 : text(errors, "\n(with a guess of ", guess, " for ",
                                        join(open, ", "), "; set it with --dim NAME=SIZE)");
  }
  throw InputError(firstErrors);
}

} // namespace acc
