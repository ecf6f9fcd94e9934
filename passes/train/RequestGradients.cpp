#include "../Rewriting.h"

namespace acc {

#define GEN_PASS_DEF_REQUESTGRADIENTS
#include "acc/Passes/Passes.h.inc"

namespace {

struct RequestGradients : impl::RequestGradientsBase<RequestGradients> {
  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    SymbolTable symbols(getOperation());
    llvm::MapVector<StringRef, Value> variables;
    for (ReadOp read : collect<ReadOp>(function)) {
      if (symbols.lookup<StateOp>(read.getState()).getKind() != StateKind::Parameter)
        continue;
      OpBuilder b(read->getNextNode());
      Value &variable = variables[read.getState()];
      if (!variable)
        variable = VariableOp::create(b, read.getLoc(), read, variables.size());
      read.getResult().replaceAllUsesExcept(variable, variable.getDefiningOp());
    }
    func::ReturnOp end = returnOf(function);
    Builder b(end);
    auto all = llvm::to_vector(llvm::make_second_range(variables));
    Value loss = end.getOperand(0), one = b.fullLike(loss, 1);
    BackwardOp::create(b, ValueRange(all).getTypes(), loss, one, all,
                       /*for_optimizer=*/true);
  }
};

} // namespace
} // namespace acc
