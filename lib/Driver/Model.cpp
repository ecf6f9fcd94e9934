#include "Model.h"

#include "acc/IR/Module.h"
#include "acc/IR/Script.h"
#include "acc/IR/Stages.h"
#include "acc/Support/Text.h"

namespace acc {

/// Tried in turn for a symbolic dimension: a small model's position table may be short.
constexpr std::array<int64_t, 6> guessedSizes{128, 64, 32, 16, 8, 4};

Model::Model(function_ref<std::unique_ptr<Source>(MLIRContext &)> open, bool strict)
    : diagnostics(context, strict) {
  DialectRegistry registry;
  registerDialects(registry);
  context.appendDialectRegistry(registry);
  context.loadAllAvailableDialects();
  try {
    source = open(context);
  } catch (const InputError &error) {
    std::string details = linesOf(diagnostics.takeErrors());
    throw InputError(error.what() + (details.empty() ? "" : ":\n" + details));
  }
}

static std::optional<int64_t> rowsOf(const ProgramOptions &options, const Model::Request &request,
                                     const Source &source) {
  if (request.kind == FunctionKind::Complete)
    return std::nullopt;
  // A whole batch may not fit, which is why there are micro-batches.
  bool takesPart = request.training && source.fixedBatch() != options.batchSize;
  return request.rows.value_or(ceilDiv(*options.batchSize, takesPart ? options.gradAccum : 1));
}

OwningOpRef<ModuleOp> Model::lower(const ProgramOptions &options, const Request &request) {
  FunctionKind kind = request.kind;
  FunctionOptions function{.kind = kind,
                           .rows = rowsOf(options, request, *source),
                           .scalesLoss = request.scalesLoss,
                           .followsTraining = static_cast<bool>(request.training),
                           .listsUsage = static_cast<bool>(request.watchers.afterPass)};
  OwningOpRef<ModuleOp> module =
      source->import({function.rows.value_or(1), options.dims,
                      kind == FunctionKind::Train || kind == FunctionKind::Complete,
                      kind == FunctionKind::Predict});
  if (!module)
    throw Rejection(diagnostics.takeErrors(), "import");
  func::FuncOp main = mainFunction(*module);
  function.trains = kind == FunctionKind::Train || !main.getOps<BackwardOp>().empty();
  if (request.training) {
    adoptTensorLayouts(*module, request.training);
    adoptStages(*module, request.training);
  }
  if (kind == FunctionKind::Complete) {
    main.setName("step");
    main->setAttr(attr::ownRows, UnitAttr::get(&context));
    if (!function.trains)
      main->setAttr(attr::forwardOnly, UnitAttr::get(&context));
  }
  if (std::string reason = function.rows ? source->whyNoBatch() : "each input has its own rows";
      !reason.empty()) {
    main->setAttr(attr::whyNoBatch, StringAttr::get(&context, reason));
    function.rows.reset();
  }

  try {
    PhaseRunner runner(*module, request.watchers);
    for (Phase &phase : buildPipeline(options, function)) {
      std::string name = phase.name;
      if (failed(runner.run(std::move(phase))))
        throw Rejection(diagnostics.takeErrors(), name);
      if (name == request.lastPhase)
        break;
    }
  } catch (const RunError &error) {
    throw RunError(text(error.what(), ":\n", linesOf(diagnostics.takeErrors())));
  }
  return module;
}

OwningOpRef<ModuleOp> Model::lowerWithFeasibleMicroBatches(ProgramOptions &options,
                                                           const Request &request) {
  try {
    return lower(options, request);
  } catch (const Rejection &rejection) {
    if (options.gradAccumIsGiven || options.gradAccum == 1)
      throw;
    ProgramOptions whole = options;
    whole.gradAccum = 1;
    OwningOpRef<ModuleOp> module = lower(whole, request);
    options = whole;
    emitWarning(UnknownLoc::get(&context))
        << "the batch is not split into micro-batches"
        << (options.mesh->pp > 1 ? ", so the stages take turns instead of working at the same time"
                                 : "")
        << ": " << rejection.what();
    return module;
  }
}

OwningOpRef<ModuleOp> Model::compile(ProgramOptions &options, const Request &request) {
  std::vector<std::string> open = source->symbolicDims();
  std::erase_if(open, [&](const std::string &name) { return options.dims.contains(name); });

  // Exporters often give one length several names, so a size that was given is the best guess.
  SetVector<int64_t> guesses;
  guesses.insert_range(llvm::make_second_range(options.dims));
  guesses.insert_range(guessedSizes);
  Messages firstErrors;
  for (int64_t guess : guesses) {
    for (const std::string &name : open)
      options.dims[name] = guess;
    OwningOpRef<ModuleOp> module;
    try {
      module = lowerWithFeasibleMicroBatches(options, request);
    } catch (const Rejection &rejection) {
      if (open.empty())
        throw;
      if (firstErrors.empty())
        firstErrors = rejection.reasons;
      continue;
    }
    if (!open.empty())
      emitRemark(UnknownLoc::get(&context))
          << "guessed " << guess << " for " << join(open, ", ")
          << "; the data corrects that at launch, and --dim NAME=SIZE sets it now";
    diagnostics.report();
    return module;
  }
  firstErrors.push_back({"error", "",
                         text("(with a guess of ", guesses.front(), " for ", join(open, ", "),
                              "; set it with --dim NAME=SIZE)")});
  throw Rejection(firstErrors);
}

} // namespace acc
