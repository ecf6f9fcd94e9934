#include "../Rewriting.h"

#include "acc/IR/Updates.h"

namespace acc {

#define GEN_PASS_DEF_ADDOPTIMIZER
#include "acc/Passes/Passes.h.inc"

namespace {

/// Every hyperparameter is a run-time scalar.
class Updater {
public:
  Updater(Builder &b, ModuleOp module) : b(b), symbols(module) {}

  /// Returns the gradients' norm, and scales later updates as clip_grad_norm_ does.
  Value clip(ArrayRef<GradientOp> gradients) {
    b.setLoc(NameLoc::get(b.getStringAttr("grad_norm")));
    Expr norm = totalNorm(b, llvm::to_vector_of<Value>(llvm::map_range(
                                 gradients, [](GradientOp op) { return op.getResult(); })));
    Expr limit = scalar("max_grad_norm");
    clipScale = b.minimum(limit / (norm + 1e-6), 1.0);
    return norm;
  }

  void update(GradientOp gradient, StringRef optimizer) {
    b.setLoc(gradient.getLoc());
    auto parameter = symbols.lookup<StateOp>(gradient.getState());
    Expr weight = read(parameter);
    Expr g = b(gradient) * clipScale;
    if (optimizer == "sgd")
      applySgd(parameter, weight, g);
    else
      applyAdam(parameter, weight, g, /*decoupled=*/optimizer == "adamw");
    write(parameter, weight);
  }

private:
  void applySgd(StateOp parameter, Expr &weight, Expr g) {
    StateOp buffer = addMoment(parameter, "momentum_buffer");
    Expr velocity = read(buffer);
    Sgd{lr, weightDecay, scalar("momentum")}.update(weight, g, velocity);
    write(buffer, velocity);
  }

  void applyAdam(StateOp parameter, Expr &weight, Expr g, bool decoupled) {
    Adam adam{lr,
              weightDecay,
              scalar("beta1"),
              scalar("beta2"),
              scalar("eps"),
              b.convert(b.scalar("step", b.getI64Type()), b.getF32Type()),
              decoupled};
    StateOp squares = addMoment(parameter, "exp_avg_sq");
    StateOp averages = addMoment(parameter, "exp_avg");
    Expr second = read(squares);
    Expr first = read(averages);
    Expr noMaximum;
    adam.update(weight, g, first, second, noMaximum);
    write(squares, second);
    write(averages, first);
  }

  StateOp addMoment(StateOp parameter, StringRef name) {
    OpBuilder detached(b.getContext());
    auto moment = StateOp::create(detached, b.getLoc(), StateKind::Moment,
                                  (parameter.getSymName() + ":" + name).str(), parameter.getType());
    moment.setOwner(parameter.getSymName());
    symbols.insert(moment, std::next(parameter->getIterator()));
    return moment;
  }

  Expr scalar(StringRef name) { return b.scalar(name, b.getF32Type()); }
  Expr read(StateOp state) { return b.make<ReadOp>(state.getType(), state.getSymName()); }
  void write(StateOp state, Value value) { WriteOp::create(b, state.getSymName(), value); }

  Builder &b;
  SymbolTable symbols;
  Expr lr = scalar("lr");
  Expr weightDecay = scalar("weight_decay");
  Expr clipScale;
};

struct AddOptimizer : impl::AddOptimizerBase<AddOptimizer> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    SmallVector<GradientOp> gradients = collect<GradientOp>(function);
    Builder b(returnOf(function));
    Updater updater(b, getOperation());
    appendResult(function, "grad_norm", updater.clip(gradients));
    for (GradientOp gradient : gradients)
      updater.update(gradient, optimizer);
  }
};

} // namespace
} // namespace acc
