#include "../Rewriting.h"

namespace acc {

#define GEN_PASS_DEF_ADDLOSS
#include "acc/Passes/Passes.h.inc"

namespace {

constexpr int64_t ignoredLabel = -100;
constexpr StringLiteral labelsName = "labels";

/// The input `labels`, added unless the model has it. Null after an error.
Value labelsOf(func::FuncOp function, ArrayRef<int64_t> shape, Type element) {
  if (shape.empty() || shape.front() != shapeOf(function.getArgument(0)).front()) {
    function.emitError() << "--loss needs a first output with a row for each sample; to train on "
                            "a loss that the model computes, use --loss output:NAME";
    return {};
  }
  auto type = RankedTensorType::get(shape, element);
  for (BlockArgument input : function.getArguments()) {
    if (inputName(input) != labelsName)
      continue;
    if (input.getType() == type)
      return input;
    function.emitError() << "--loss needs 'labels' to be " << type << ", but the model's input is "
                         << input.getType();
    return {};
  }
  // A dimension that lines up with a symbolic one of the first input follows it.
  OpBuilder builder(function);
  SmallVector<Attribute> names(shape.size() - 1, builder.getStringAttr(""));
  if (auto known = function.getArgAttrOfType<ArrayAttr>(0, attr::dims))
    for (auto [name, other, size, otherSize] :
         llvm::zip(names, known, shape.drop_front(), shapeOf(function.getArgument(0)).drop_front()))
      name = size == otherSize ? other : name;
  BlockArgument labels = appendInput(function, labelsName, type);
  function.setArgAttr(labels.getArgNumber(), attr::dims, builder.getArrayAttr(names));
  return labels;
}

Value meanCrossEntropy(Builder &b, Value logits, Value labels) {
  auto perRow = RankedTensorType::get(shapeOf(labels), b.getF32Type());
  Value losses =
      CrossEntropyOp::create(b, perRow, perRow, logits, labels, ignoredLabel).getResult();
  Expr total = b.sumAll(losses);
  return total / b.sumAll(b.convert(notEqual(b(labels), ignoredLabel), b.getF32Type()));
}

Value meanOfAll(Builder &b, Value x) { return b.mean(x, dimRange(0, rankOf(x))); }

/// Null after an error.
Value lossAgainstLabels(Builder &b, func::FuncOp function, StringRef kind, Value first) {
  Expr output = b.convert(first, b.getF32Type());
  bool hasClasses = kind == "cross-entropy" || kind == "causal-lm";
  if (kind == "causal-lm" && rankOf(output) != 3) {
    function.emitError() << "--loss causal-lm needs a first output of [batch, length, vocabulary], "
                         << "not [" << shapeOf(output) << "]";
    return {};
  }
  unsigned ownInputs = function.getNumArguments();
  Value labels = labelsOf(function, shapeOf(output).drop_back(hasClasses && rankOf(output) > 0),
                          hasClasses ? Type(b.getI64Type()) : b.getF32Type());
  if (!labels)
    return {};
  if (function.getNumArguments() > ownInputs)
    function->setAttr(attr::loss, b.getStringAttr(kind));
  if (kind == "mse")
    return meanOfAll(b, b.power(output - labels, 2.0));
  if (kind == "bce") {
    Expr softened = b.softplus(output);
    return meanOfAll(b, softened - output * labels);
  }
  if (kind == "causal-lm") {
    function.setArgAttr(cast<BlockArgument>(labels).getArgNumber(), attr::fallback,
                        b.getStringAttr(inputName(function.getArgument(0))));
    // Shifting the labels, rather than cutting the logits, spares a copy of the largest tensor.
    int64_t length = shapeOf(labels)[1];
    labels = b.resizeDim(b.sliceDim(labels, 1, 1, length - 1), 1, length, ignoredLabel);
  }
  return meanCrossEntropy(b, output, labels);
}

struct AddLoss : impl::AddLossBase<AddLoss> {
  using Base::Base;

  /// Null after an error.
  Value buildLoss(func::FuncOp function) {
    SmallVector<NamedValue> outputs = namedResults(function);
    Builder b(returnOf(function));
    b.setLoc(NameLoc::get(b.getStringAttr("loss")));
    auto names = [](ArrayRef<NamedValue> all) {
      return llvm::join(llvm::map_range(all, [](const NamedValue &one) { return one.name; }), ", ");
    };

    StringRef kind = loss;
    if (kind.consume_front("output:")) {
      for (const NamedValue &output : outputs)
        if (output.name == kind)
          return meanOfAll(b, b.convert(output.value, b.getF32Type()));
      function.emitError() << "--loss: the model has no output '" << kind << "', only "
                           << names(outputs);
      return {};
    }
    if (!kind.empty())
      return lossAgainstLabels(b, function, kind, outputs.front().value);

    auto scalars = llvm::filter_to_vector(outputs, [](const NamedValue &output) {
      return rankOf(output.value) == 0 && isFloat(output.value);
    });
    if (scalars.empty())
      return lossAgainstLabels(b, function, "cross-entropy", outputs.front().value);
    for (const NamedValue &output : scalars)
      if (scalars.size() == 1 || output.name == "loss")
        return b.convert(output.value, b.getF32Type());
    function.emitError() << "the model has several scalar outputs (" << names(scalars)
                         << "); choose one with --loss output:NAME";
    return {};
  }

  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    Value value = buildLoss(function);
    if (!value)
      return signalPassFailure();
    setResults(function, {{"loss", value}});
    function.setName(functionName);
    eraseDeadOps(function);
  }
};

} // namespace
} // namespace acc
