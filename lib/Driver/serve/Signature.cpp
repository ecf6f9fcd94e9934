#include "serve/Signature.h"

#include "acc/IR/Script.h"
#include "acc/IR/Stages.h"

namespace acc {

Json describeSignature(ModuleOp module, const program::Program &program) {
  Json signature{{"inputs", Json::array()}, {"results", Json::array()}, {"state", Json::array()}};
  for (const program::Input &input : program.train->inputs)
    signature["inputs"].push_back(input.name);
  for (const program::Scalar &result : program.train->results)
    signature["results"].push_back(result.name);

  SmallVector<ModuleOp> stages = stagesOf(module);
  SymbolTableCollection symbols;
  for (const program::State &tensor : program.state) {
    auto state =
        symbols.getSymbolTable(stages[tensor.stage.value_or(0)]).lookup<StateOp>(tensor.name);
    bool awaitsStage = stages.size() > 1 && !tensor.stage;
    std::vector<int64_t> splitDims;
    for (const program::Split &split : tensor.splits)
      splitDims.push_back(split.dim);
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

} // namespace acc
