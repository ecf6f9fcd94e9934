#include "../Rewriting.h"

namespace acc {

#define GEN_PASS_DEF_ADDOPTIMIZER
#include "acc/Passes/Passes.h.inc"

namespace {

/// The updates of torch.optim. Every hyperparameter is a run-time scalar.
class Updater {
public:
  Updater(Builder &b, ModuleOp module) : b(b), symbols(module) {}

  /// Returns the gradients' norm, and scales later updates as clip_grad_norm_ does.
  Value clip(ArrayRef<GradientOp> gradients) {
    Expr squares = b.full({}, b.getF32Type(), 0);
    for (GradientOp gradient : gradients) {
      b.setLoc(gradient.getLoc());
      squares = squares + b.sumAll(b.multiply(gradient.getResult(), gradient.getResult()));
    }
    b.setLoc(NameLoc::get(b.getStringAttr("grad_norm")));
    Expr norm = b.sqrt(squares);
    Expr limit = scalar("max_grad_norm");
    clipScale = b.minimum(limit / (norm + 1e-6), 1.0);
    return norm;
  }

  void update(GradientOp gradient, StringRef optimizer) {
    b.setLoc(gradient.getLoc());
    auto parameter = symbols.lookup<StateOp>(gradient.getState());
    Expr weight = read(parameter);
    Expr g = b(gradient) * clipScale;
    if (optimizer == "adamw")
      weight = weight * (1.0 - lr * weightDecay);
    else
      g = g + weight * weightDecay;
    Expr change = optimizer == "sgd" ? sgdChange(parameter, g) : adamChange(parameter, g);
    write(parameter, weight - change);
  }

private:
  Expr sgdChange(StateOp parameter, Expr g) {
    StateOp buffer = addMoment(parameter, "momentum_buffer");
    Expr velocity = read(buffer);
    velocity = velocity * scalar("momentum") + g;
    write(buffer, velocity);
    return velocity * lr;
  }

  Expr adamChange(StateOp parameter, Expr g) {
    Expr beta1 = scalar("beta1");
    Expr beta2 = scalar("beta2");
    Expr stepSize = lr / biasCorrection(beta1);
    Expr rootScale = b.make<math::RsqrtOp>(biasCorrection(beta2));
    Expr second = average(addMoment(parameter, "exp_avg_sq"), g * g, beta2);
    Expr first = average(addMoment(parameter, "exp_avg"), g, beta1);
    Expr root = b.sqrt(second) * rootScale;
    root = root + scalar("eps");
    return first * stepSize / root;
  }

  /// 1 - beta^step, without the cancellation.
  Expr biasCorrection(Expr beta) {
    Expr step = b.convert(b.scalar("step", b.getI64Type()), b.getF32Type());
    return -b.make<math::ExpM1Op>(step * b.log(beta));
  }

  Expr average(StateOp moment, Expr sample, Expr beta) {
    Expr old = read(moment) * beta;
    Expr updated = old + sample * (1.0 - beta);
    write(moment, updated);
    return updated;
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
