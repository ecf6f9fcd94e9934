#include "LossScale.h"

#include "acc/IR/Precision.h"
#include "acc/IR/StateLayout.h"
#include "acc/IR/Updates.h"

namespace acc {

#define GEN_PASS_DEF_ADDOPTIMIZER
#include "acc/Passes/Passes.h.inc"

namespace {

/// Every hyperparameter is a run-time scalar.
class Updater {
public:
  Updater(Builder &b, ModuleOp module) : b(b), module(module), symbols(module) {}

  /// Returns the gradients' norm, and scales later updates as clip_grad_norm_ does.
  Value clip(ArrayRef<GradientOp> gradients) {
    b.setLoc(NameLoc::get(b.getStringAttr("grad_norm")));
    Expr norm = totalNorm(b, llvm::to_vector_of<Value>(llvm::map_range(
                                 gradients, [](GradientOp op) { return op.getResult(); })));
    Type element = elementTypeOf(norm);
    std::optional<LossScale> scale;
    if (symbols.lookup(lossScaleState))
      norm = norm / b.convert(scale.emplace(b, module).value, element);
    Expr limit = b.scalar("max_grad_norm", element);
    clipScale = b.minimum(limit / (norm + 1e-6), 1.0);
    if (scale) {
      clipScale = clipScale / b.convert(scale->value, element);
      keepBuffersFinite();
      Expr loss = b(returnOf(mainFunction(module)).getOperand(0));
      skipUnless(b.logicalAnd(norm < HUGE_VAL, b.abs(loss) < HUGE_VAL), *scale);
    }
    return b.convert(norm, b.getF32Type());
  }

  void update(GradientOp gradient, StringRef optimizer) {
    b.setLoc(gradient.getLoc());
    auto parameter = symbols.lookup<StateOp>(gradient.getState());
    Expr weight = read(parameter);
    Expr g = b(gradient) * b.convert(clipScale, elementTypeOf(weight));
    if (optimizer == "sgd")
      applySgd(parameter, weight, g);
    else
      applyAdam(parameter, weight, g, /*decoupled=*/optimizer == "adamw");
    write(parameter, weight);
  }

private:
  /// An overflow in the forward pass would spoil BatchNorm's running statistics for good.
  void keepBuffersFinite() {
    for (WriteOp update : collect<WriteOp>(mainFunction(module))) {
      Value value = update.getValue();
      if (!isFloat(value))
        continue;
      Builder at(update);
      Value old = ReadOp::create(at, value.getType(), update.getStateAttr());
      update.getValueMutable().set(at.select(at.abs(value) < HUGE_VAL, value, old));
    }
  }

  void skipUnless(Expr isFinite, LossScale &scale) {
    scale.update(isFinite, b.logicalNot(isFinite));
    // The host starts a step before it knows how the last one ended, and sends a rate for each
    // case.
    missedSkip = scale.skipped > b.scalar("known_skips", b.getI64Type());
    step = step - scale.skipped;
    applies = isFinite;
  }

  void applySgd(StateOp parameter, Expr &weight, Expr g) {
    StateOp buffer = addMoment(parameter, "momentum_buffer");
    Expr velocity = read(buffer);
    Sgd{rateFor(g), scalar("weight_decay", g), scalar("momentum", g)}.update(weight, g, velocity);
    write(buffer, velocity);
  }

  void applyAdam(StateOp parameter, Expr &weight, Expr g, bool decoupled) {
    Adam adam{rateFor(g),         scalar("weight_decay", g), scalar("beta1", g),
              scalar("beta2", g), scalar("eps", g),          b.convert(step, elementTypeOf(g)),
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
    if (Attribute shape = parameter->getAttr(attr::savedShape))
      moment->setAttr(attr::savedShape, shape);
    symbols.insert(moment, std::next(parameter->getIterator()));
    return moment;
  }

  Expr rateFor(Value like) {
    Expr rate = scalar("lr", like);
    return missedSkip ? b.select(missedSkip, scalar("lr_after_skip", like), rate) : rate;
  }

  Expr scalar(StringRef name, Value like) { return b.scalar(name, elementTypeOf(like)); }
  Expr read(StateOp state) { return b.make<ReadOp>(state.getType(), state.getSymName()); }
  void write(StateOp state, Value value) {
    WriteOp::create(b, state.getSymName(), applies ? b.select(applies, value, read(state)) : value);
  }

  Builder &b;
  ModuleOp module;
  SymbolTable symbols;
  /// Counts the steps that are applied.
  Expr step = b.scalar("step", b.getI64Type());
  Expr clipScale;
  /// Null if every step is.
  Expr applies, missedSkip;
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
