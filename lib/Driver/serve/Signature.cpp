#include "serve/Signature.h"

#include "acc/IR/Evaluate.h"
#include "acc/IR/Script.h"
#include "acc/IR/Stages.h"

#include "llvm/Support/FormatVariadic.h"

namespace acc {

Json describeSignature(ModuleOp module, const program::Program &program) {
  Json signature{{"inputs", Json::array()}, {"results", Json::array()}, {"state", Json::array()}};
  for (const program::Input &input : program.train->inputs)
    signature["inputs"].push_back(
        {{"name", input.name}, {"row_shape", input.rowShape}, {"type", program::name(input.type)}});
  for (const program::Scalar &result : program.train->results)
    signature["results"].push_back(result.name);
  signature["early_results"] = program.train->early.value_or(program::EarlyResults()).count;

  SmallVector<ModuleOp> stages = stagesOf(module);
  SymbolTableCollection symbols;
  for (const program::State &tensor : program.state) {
    auto state =
        symbols.getSymbolTable(stages[tensor.stage.value_or(0)]).lookup<StateOp>(tensor.name);
    bool awaitsStage = stages.size() > 1 && !tensor.stage;
    std::vector<int64_t> splitDims(tensor.splits.size());
    std::ranges::transform(tensor.splits, splitDims.begin(), &program::Split::dim);
    signature["state"].push_back(
        {{"name", tensor.name},
         {"shape", tensor.shape},
         {"type", program::name(tensor.type)},
         {"layout", printLayout(state)},
         {"split_dims", splitDims},
         {"is_decided", !state->hasAttr(attr::undecided) && !awaitsStage}});
  }
  return signature;
}

Json describeForm(ArrayAttr form) {
  auto integers = [](Attribute array) { return cast<DenseI64ArrayAttr>(array).asArrayRef().vec(); };
  Json tables = Json::object();
  for (NamedAttribute entry : cast<DictionaryAttr>(form[2])) {
    auto table = cast<DenseElementsAttr>(entry.getValue());
    Json &described = tables[entry.getName().str()] = {{"shape", table.getType().getShape().vec()}};
    if (table.getElementType().isInteger())
      described["elements"] = integersOf(table);
    else // As text, since JSON has no infinity.
      for (const APFloat &element : table.getValues<APFloat>())
        described["elements"].push_back(llvm::formatv("{0:E17}", element.convertToDouble()).str());
  }
  return {{"digest", cast<StringAttr>(form[0]).str()},
          {"numbers", integers(form[1])},
          {"tables", tables},
          {"sizes", integers(form[3])}};
}

} // namespace acc
