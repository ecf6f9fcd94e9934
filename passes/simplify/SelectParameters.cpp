#include "../Rewriting.h"

#include <regex>

namespace acc {

#define GEN_PASS_DEF_SELECTPARAMETERS
#include "acc/Passes/Passes.h.inc"

namespace {

struct SelectParameters : impl::SelectParametersBase<SelectParameters> {
  using Base::Base;

  /// Sets the kind of the parameters that match. A pattern that matches none is a mistake.
  LogicalResult mark(ArrayRef<StateOp> parameters, const std::string &pattern, StateKind kind) {
    StringRef flag = kind == StateKind::Parameter ? "--train" : "--freeze";
    std::regex expression;
    try {
      expression.assign(pattern);
    } catch (const std::regex_error &) {
      return getOperation().emitError() << flag << ": '" << pattern << "' is no regular expression";
    }
    bool matched = false;
    for (StateOp state : parameters) {
      if (std::regex_search(state.getSymName().str(), expression)) {
        state.setKind(kind);
        matched = true;
      }
    }
    if (matched)
      return success();
    InFlightDiagnostic error = getOperation().emitError()
                               << flag << ": '" << pattern << "' matches no parameter";
    if (!parameters.empty())
      error << "; their names are like '" << StateOp(parameters.back()).getSymName() << "'";
    return error;
  }

  void runOnOperation() override {
    auto parameters = llvm::filter_to_vector(getOperation().getOps<StateOp>(), holdsWeights);
    if (!train.empty())
      for (StateOp state : parameters)
        state.setKind(StateKind::Frozen);
    for (const std::string &pattern : train)
      if (failed(mark(parameters, pattern, StateKind::Parameter)))
        return signalPassFailure();
    for (const std::string &pattern : freeze)
      if (failed(mark(parameters, pattern, StateKind::Frozen)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace acc
