#include "package/Computation.h"

#include "pipeline/PhaseRunner.h"

#include "acc/IR/DTypes.h"
#include "acc/IR/Module.h"
#include "acc/Passes/Passes.h"
#include "acc/Support/Error.h"

namespace acc {

/// Takes acc's attributes out of `about`, since no plugin could parse them.
static program::Computation::Tensor takeTensor(Value value, DictionaryAttr &about) {
  NamedAttrList rest(about);
  auto address = cast<AddressAttr>(cast<ArrayAttr>(rest.erase(attr::addresses))[0]);
  std::string name = cast<StringAttr>(rest.erase(attr::name)).str();
  about = rest.getDictionary(value.getContext());
  return {
      name,
      dtypeOf(value),
      shapeOf(value),
      {static_cast<program::Space>(address.getSpace()), address.getOffset(), address.getBuffer()}};
}

program::Computation exportComputation(ModuleOp planned) {
  OwningOpRef<ModuleOp> module = planned.clone();
  std::string reason;
  ScopedDiagnosticHandler handler(planned.getContext(), [&](Diagnostic &error) {
    reason = sourceName(error.getLocation()) + ": " + error.str();
  });
  Phase phase;
  phase.passes.push_back(createExportStablehlo());
  if (failed(PhaseRunner(*module).run(std::move(phase))))
    throw InputError(reason);

  program::Computation computation;
  func::FuncOp main = mainFunction(*module);
  SmallVector<DictionaryAttr> arguments, results;
  main.getAllArgAttrs(arguments);
  main.getAllResultAttrs(results);
  for (auto [value, about] : llvm::zip(main.getArguments(), arguments)) {
    computation.arguments.push_back(takeTensor(value, about));
    value.setLoc(
        NameLoc::get(StringAttr::get(main.getContext(), computation.arguments.back().name)));
  }
  for (auto [value, about] : llvm::zip(returnOf(main).getOperands(), results))
    computation.results.push_back(takeTensor(value, about));
  main.setAllArgAttrs(arguments);
  main.setAllResultAttrs(results);
  computation.stablehlo = printModule(*module);
  return computation;
}

} // namespace acc
