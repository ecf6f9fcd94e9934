// The ops with which python/acc/script ties a stretch of a script to what lives on the devices,
// and asks for gradients and updates. None is PyTorch's.

#include "Call.h"

#include "acc/IR/Module.h"
#include "acc/IR/Scan.h"
#include "acc/IR/Script.h"
#include "acc/IR/Updates.h"

namespace acc::importer::aten {

namespace {

func::FuncOp functionOf(Call &c) { return cast<func::FuncOp>(c.b.getBlock()->getParentOp()); }

RankedTensorType declaredType(Call &c) {
  return RankedTensorType::get(c.integers("size"), c.dtype(c.b.getF32Type()));
}

/// Unless it is laid out, the strategy lays out a parameter or a moment. A buffer is whole along
/// the batch's axes, and a value is split as it is computed.
StateOp declareState(Call &c) {
  std::string role = c.word("role");
  RankedTensorType type = declaredType(c);
  if (c.has("narrow"))
    type = type.clone(c.word("narrow") == "torch.bfloat16" ? c.b.getBF16Type() : c.b.getF16Type());
  StateKind kind = role == "moment"                                       ? StateKind::Moment
                   : role != "parameter"                                  ? StateKind::Constant
                   : isa<Float32Type, Float64Type>(type.getElementType()) ? StateKind::Parameter
                                                                          : StateKind::Frozen;
  OpBuilder outside(functionOf(c));
  auto state = StateOp::create(outside, c.b.getLoc(), kind, c.word("name"), type);
  if (c.has("alias"))
    state.setAliasesAttr(c.b.getStrArrayAttr({c.word("alias")}));
  if (c.has("layout"))
    adoptLayout(state, c.word("layout"));
  return state;
}

Value load(Call &c) {
  StateOp state = declareState(c);
  Value stored = ReadOp::create(c.b, state.getType(), state.getSymName());
  return c.b.convert(c.b.reshape(stored, c.integers("size")), declaredType(c).getElementType());
}

/// `self`, as the tensor that the script takes it for.
Value asDeclared(Call &c) {
  RankedTensorType type = declaredType(c);
  c.require(shapeOf(c.self()) == type.getShape(), "PyTorch gives the shape ",
            formatShape(type.getShape()), " and acc ", formatShape(shapeOf(c.self())),
            ", which is a fault in acc");
  return c.b.convert(c.self(), type.getElementType());
}

Value store(Call &c) {
  // Without a role, it replaces a state that was loaded.
  if (c.has("role"))
    if (StateOp state = declareState(c); c.word("role") == "value")
      state->setAttr(attr::followsValue, c.b.getUnitAttr());
  auto state = functionOf(c)->getParentOfType<ModuleOp>().lookupSymbol<StateOp>(c.word("name"));
  WriteOp::create(c.b, state.getSymName(), c.b.reshape(asDeclared(c), state.getType().getShape()));
  return {};
}

Value keepWhole(Call &c) {
  for (Value input : c.tensors("tensors")) {
    c.require(isa_and_nonnull<BlockArgument>(input), "it needs inputs");
    functionOf(c).setArgAttr(cast<BlockArgument>(input).getArgNumber(), attr::whole,
                             c.b.getUnitAttr());
  }
  return {};
}

Value useKey(Call &c) {
  c.node.scope.randomStreams = c.integer("number") * streamsPerKey;
  return {};
}

Value backward(Call &c) {
  SmallVector<Value> outputs = c.tensors("outputs"), seeds = c.tensors("seeds");
  SmallVector<Value> variables = c.tensors("variables");
  auto op = BackwardOp::create(c.b, ValueRange(variables).getTypes(), outputs, seeds, variables);
  return c.results(llvm::to_vector_of<Value>(op.getGradients()));
}

/// Unlike a file's cast, it rounds the gradient too.
Value rounded(Call &c) {
  Type narrow = c.flag("is_half") ? c.b.getF16Type() : c.b.getBF16Type();
  return c.b.convert(c.b.convert(c.self(), narrow), c.b.getF32Type());
}

/// The forward variables of connectionist temporal classification after each row's last time, as
/// logarithms. python/acc/script/graph/alignment.py describes the operands.
Value alignments(Call &c) {
  Builder &b = c.b;
  Expr emissions = c.floats("emissions");
  Expr maySkip = c.tensor("may_skip");
  Shape shape(shapeOf(maySkip));
  double never = c.number("never");
  Expr states = b.iota(shape, 1);
  Value first = b.select(equal(states, 0.0), b.full(shape, elementTypeOf(emissions), 0), never);
  auto turn = [&](ValueRange carried, ValueRange entries) -> SmallVector<Value> {
    auto from = [&](int64_t distance, Value isAllowed) {
      Value earlier = b.sliceDim(carried[0], 1, 0, shape[1] - distance);
      return b.select(isAllowed, b.pad(earlier, {0, distance}, shape), never);
    };
    Expr stay = b(carried[0]), step = from(1, states > 0.0), skip = from(2, maySkip);
    Expr largest = b.stopGradient(b.maximum(stay, b.maximum(step, skip)));
    Expr total = b.exp(stay - largest) + b.exp(step - largest) + b.exp(skip - largest);
    return {b.select(entries[1], b.maximum(largest + b.log(total) + b(entries[0]), never), stay)};
  };
  SmallVector<Value> sequences{emissions, c.tensor("is_running")};
  return buildScan(b, shapeOf(emissions)[0], first, sequences, false, turn).getResult(0);
}

/// The body's inputs are an entry of each sequence, and then the invariants.
Value map(Call &c) {
  const onnx::GraphProto &body = c.node.attribute("body")->g();
  Scope &scope = c.node.scope;
  SmallVector<Value> sequences = c.tensors("sequences"), invariants = c.tensors("invariants");
  auto turn = [&](ValueRange, ValueRange entries) {
    for (auto [input, value] :
         llvm::zip(body.input(), llvm::concat<Value>(entries, ValueRange(invariants))))
      scope.values[input.name()] = value;
    scope.importSubgraph(body);
    return llvm::map_to_vector<6>(body.output(),
                                  [&](auto &output) { return scope.find(output.name()); });
  };
  ScanOp scan = buildScan(c.b, shapeOf(sequences.front())[0], {}, sequences, false, turn);
  scope.evaluator = {}; // It has seen ops that are gone.
  return c.results(llvm::to_vector_of<Value>(scan.getStacks()));
}

Expr given(Call &c, StringRef name) { return c.b(c.optional(name)); }

Expr descent(Call &c) { return c.flag("maximize") ? -c.floats("grad") : c.floats("grad"); }

Value sgd(Call &c) {
  Sgd rule{c.floats("lr"), given(c, "weight_decay"), given(c, "momentum"), given(c, "dampening"),
           c.flag("nesterov")};
  Expr weight = c.self();
  Expr velocity = given(c, "momentum_buffer");
  rule.update(weight, descent(c), velocity);
  return c.results({weight, velocity});
}

Value adam(Call &c) {
  Adam rule{c.floats("lr"),  given(c, "weight_decay"), c.floats("beta1"),  c.floats("beta2"),
            c.floats("eps"), c.floats("step"),         c.flag("decoupled")};
  Expr weight = c.self();
  Expr first = c.floats("exp_avg");
  Expr second = c.floats("exp_avg_sq");
  Expr largest = given(c, "max_exp_avg_sq");
  rule.update(weight, descent(c), first, second, largest);
  return c.results({weight, first, second, largest});
}

} // namespace

void addScriptOps(OpTable &table) {
  addRules(
      table,
      {
          {"_acc_load", load},
          {"_acc_store", store},
          {"_acc_result", asDeclared},
          {"_acc_number", [](Call &c) { return c.exact("self"); }},
          {"_acc_full_precision", [](Call &c) { return c.b.make<FullPrecisionOp>(c.self()); }},
          {"_acc_handed_on",
           [](Call &c) { return c.b.withGradientOf(c.self(), c.tensor("proxy")); }},
          {"_acc_rounded", rounded},
          {"_acc_alignments", alignments},
          {"_acc_map", map},
          {"_acc_keep_whole", keepWhole},
          {"_acc_use_key", useKey},
          {"_acc_variable",
           [](Call &c) { return c.b.make<VariableOp>(c.floats("self"), c.integer("number")); }},
          {"_acc_backward", backward},
          {"_acc_total_norm", [](Call &c) { return totalNorm(c.b, c.tensors("tensors")); }},
          {"_acc_sgd", sgd},
          {"_acc_adam", adam},
      });
}

} // namespace acc::importer::aten
