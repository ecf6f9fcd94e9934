#include "Emit.h"

#include "acc/IR/Derived.h"
#include "acc/IR/Evaluate.h"
#include "acc/IR/Module.h"
#include "acc/IR/Offload.h"
#include "acc/IR/Precision.h"
#include "acc/IR/Script.h"
#include "acc/IR/Stages.h"
#include "acc/IR/StateLayout.h"

namespace acc {

namespace {

using namespace codegen;

std::vector<program::Split> splitsOf(ModuleOp module, ArrayAttr splits) {
  std::vector<program::Split> result;
  for (SplitAttr split : splitsIn(splits))
    result.push_back({axisNumber(module, split.getAxis()), split.getDim(), split.getTile()});
  return result;
}

std::vector<std::string> stringsOf(ArrayAttr strings) {
  std::vector<std::string> result;
  if (strings)
    for (StringRef string : strings.getAsValueRange<StringAttr>())
      result.push_back(string.str());
  return result;
}

std::string stringOf(Attribute string) { return string ? cast<StringAttr>(string).str() : ""; }

/// Everything about a function but what it does.
class Describer {
public:
  explicit Describer(ModuleOp module) : module(module), function(mainFunction(module)) {}

  program::Function run() {
    describeArena();
    describeInputs();
    describeBatch();
    describeResults();
    return std::move(emitted);
  }

private:
  void describeArena() {
    auto arena = module->getAttrOfType<DictionaryAttr>(attr::arena);
    auto region = [&](StringRef name) {
      auto pair = arena.getAs<DenseI64ArrayAttr>(name);
      return program::Region{pair[0], pair[1]};
    };
    emitted.arenaBytes = arena.getAs<IntegerAttr>("bytes").getInt();
    emitted.hostBytes = arena.getAs<IntegerAttr>("host").getInt();
    for (StateOp state : module.getOps<StateOp>())
      if (!isLocal(state))
        emitted.state.push_back(state.getSymName().str());
    if (Operation *skipped = module.lookupSymbol(skippedStepsState))
      emitted.skippedSteps = addressOf(skipped, 0);
    emitted.feed = region("feed");
    emitted.fetch = region("fetch");
    function.walk([&](ScalarOp scalar) {
      emitted.scalars.push_back(
          {scalar.getName().str(), dtypeOf(scalar), addressOf(scalar).offset});
    });
  }

  void describeBatch() {
    program::BatchLayout &batch = emitted.batch;
    batch.whyNoBatch = stringOf(function->getAttr(attr::whyNoBatch));
    batch.microBatches = integerAttr(function, attr::microBatches, 1);
    if (!hasBatch(function))
      return;
    batch.whyNoShortBatch = stringOf(function->getAttr(attr::whyNoShortBatch));
    batch.rows = integerAttr(function, attr::rows, 1);
    batch.microRows = integerAttr(function, attr::microRows, batch.rows);
    batch.localRows = emitted.inputs.front().localRows;
    batch.splits = emitted.inputs.front().splits;
  }

  void describeInputs() {
    for (BlockArgument argument : function.getArguments()) {
      DictionaryAttr about = function.getArgAttrDict(argument.getArgNumber());
      bool hasRows =
          hasBatch(function) || (function->hasAttr(attr::ownRows) && !about.contains(attr::whole));
      int64_t batchDims = !hasRows ? 0 : function->hasAttr(attr::microBatches) ? 2 : 1;
      program::Input input{
          inputName(argument).str(), dtypeOf(argument), shapeOf(argument).drop_front(batchDims),
          stringsOf(about.getAs<ArrayAttr>(attr::dims)), stringOf(about.get(attr::fallback))};
      input.offset = addressOf(argument).offset;
      input.localRows = hasRows ? shapeOf(argument)[batchDims - 1] : 0;
      input.splits = splitsOf(module, about.getAs<ArrayAttr>(attr::splits));
      for (program::Split &split : input.splits)
        split.dim = 0;
      input.dimNames.insert(input.dimNames.begin(), input.rowShape.size() - input.dimNames.size(),
                            "");
      if (auto ranges = about.getAs<ArrayAttr>(attr::ranges))
        for (auto range : ranges.getAsRange<DictionaryAttr>())
          input.ranges.push_back(rangeOf(range));
      emitted.inputs.push_back(std::move(input));
    }
  }

  void describeResults() {
    for (auto [index, result] : llvm::enumerate(namedResults(function))) {
      program::Offset offset = addressOf(returnOf(function), index).offset;
      if (!result.perRow) {
        emitted.results.push_back(
            {result.name, dtypeOf(result.value), offset, countOf(result.value)});
        continue;
      }
      program::Shape shape = shapeOf(result.value);
      if (*result.perRow)
        shape[0] = shape[0] / emitted.batch.localRows * emitted.batch.rows;
      emitted.outputs.push_back(
          {result.name, dtypeOf(result.value), shape, *result.perRow, offset});
    }
  }

  static program::IndexRange rangeOf(DictionaryAttr range) {
    auto ignored = range.getAs<IntegerAttr>("ignored");
    return {range.getAs<IntegerAttr>("least").getInt(), range.getAs<IntegerAttr>("limit").getInt(),
            ignored ? std::optional(ignored.getInt()) : std::nullopt,
            range.getAs<StringAttr>("subject").str()};
  }

  ModuleOp module;
  func::FuncOp function;
  program::Function emitted;
};

} // namespace

std::vector<program::State> emitState(ModuleOp module) {
  std::vector<program::State> all;
  for (StateOp op : module.getOps<StateOp>()) {
    if (isLocal(op))
      continue;
    bool isMoment = op.getKind() == StateKind::Moment;
    program::State &state = all.emplace_back();
    state.name = op.getSymName();
    state.aliases = stringsOf(op.getAliasesAttr());
    state.type = dtypeOf(op.getType().getElementType());
    state.shape = savedShapeOf(op);
    if (op->hasAttr(attr::savedShape))
      state.view = op.getType().getShape();
    state.splits = splitsOf(module, op.getSplitsAttr());
    state.stage = holderOf(op);
    state.isOffloaded = isOffloaded(op);
    state.init = isMoment ? program::Init::Zeros : program::Init::Weights;
    state.saved = !isMoment && op.getKind() != StateKind::Constant && !op->hasAttr(attr::unsaved);
  }
  return all;
}

program::Function describeFunction(ModuleOp module) { return Describer(module).run(); }

FailureOr<program::Function> emitFunction(ModuleOp module, const Target &target,
                                          const std::filesystem::path &dumpFolder) {
  program::Function function = describeFunction(module);
  for (auto constant : mainFunction(module).getOps<arith::ConstantOp>()) {
    std::string bytes = rawBytesOf(cast<DenseElementsAttr>(constant.getValue()));
    function.constants.push_back({addressOf(constant).offset, {bytes.begin(), bytes.end()}});
  }
  if (failed(emitInstructions(module, target, dumpFolder, function)))
    return failure();
  return function;
}

} // namespace acc
