#include "../Rewriting.h"

namespace acc {

#define GEN_PASS_DEF_SELECTOUTPUTS
#include "acc/Passes/Passes.h.inc"

namespace {

struct SelectOutputs : impl::SelectOutputsBase<SelectOutputs> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    function.setName("predict");
    SmallVector<NamedValue> outputs = namedResults(function);
    auto perRow = llvm::filter_to_vector(
        outputs, [](const NamedValue &output) { return output.perRow == true; });
    if (!all && !perRow.empty())
      setResults(function, perRow);
    eraseDeadOps(function);

    // Predicting then needs no labels. One input stays, to count the rows.
    for (unsigned input = function.getNumArguments(); input-- > 0;)
      if (function.getArgument(input).use_empty() && function.getNumArguments() > 1)
        (void)function.eraseArgument(input);
  }
};

} // namespace
} // namespace acc
