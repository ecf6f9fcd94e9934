#include "../Rewriting.h"
#include "Head.h"

#include "acc/IR/Training.h"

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
    if (countOf(input) == type.getNumElements() && isFloat(input) == isa<FloatType>(element)) {
      Builder b(returnOf(function));
      return b.convert(b.reshape(input, shape), element);
    }
    function.emitError() << "--loss needs 'labels' to be " << type << ", but the model's input is "
                         << input.getType();
    return {};
  }
  // A dimension that lines up with a symbolic one of the first input follows it.
  OpBuilder builder(function);
  SmallVector<Attribute> names(shape.size() - 1, builder.getStringAttr(""));
  ArrayRef<int64_t> first = shapeOf(function.getArgument(0)).drop_front();
  // A map of classes lacks an image's channels.
  size_t channels =
      isFloat(function.getArgument(0)) && first.size() > 2 && first.size() == shape.size() ? 1 : 0;
  if (auto known = function.getArgAttrOfType<ArrayAttr>(0, attr::dims))
    for (auto [name, other, size, otherSize] :
         llvm::zip(names, known.getValue().drop_front(channels), shape.drop_front(),
                   first.drop_front(channels)))
      name = size == otherSize ? other : name;
  BlockArgument labels = appendInput(function, labelsName, type);
  function.setArgAttr(labels.getArgNumber(), attr::dims, builder.getArrayAttr(names));
  return labels;
}

Value meanOfAll(Builder &b, Value x) { return b.mean(x, dimRange(0, rankOf(x))); }

/// A loss of the first output and the labels. Each returns null after an error.
class Criterion {
public:
  Criterion(Builder &b, func::FuncOp function, const NamedValue &first)
      : b(b), function(function), name("'" + first.name + "'"),
        output(b.convert(first.value, wideFloatOf(first.value))) {}

  Value build(StringRef asked) {
    StringRef kind = asked.empty() ? "cross-entropy" : asked;
    unsigned ownInputs = function.getNumArguments();
    Value loss = kind == "mse"   ? meanSquaredError()
                 : kind == "bce" ? binaryCrossEntropy()
                                 : crossEntropy(asked);
    if (function.getNumArguments() > ownInputs)
      function->setAttr(attr::loss, b.getStringAttr(kind));
    words = (kind + " of " + name + " and 'labels'" + words).str();
    return loss;
  }

  std::string words;

private:
  Value targets() { return labelsOf(function, shapeOf(output), elementTypeOf(output)); }

  Value meanSquaredError() {
    Value labels = targets();
    return labels ? meanOfAll(b, b.power(output - labels, 2.0)) : Value();
  }

  Value binaryCrossEntropy() {
    Value labels = targets();
    if (!labels)
      return {};
    Value logits = logitsBehindSigmoid(b, output);
    if (!logits && logitsBehindSoftmax(b, output)) {
      auto log = [&](Expr chance) {
        return b.log(b.maximum(chance, std::numeric_limits<float>::min()));
      };
      logits = log(output) - log(1.0 - output);
    }
    words = logits ? ", from before the sigmoid or softmax" : "";
    Expr scores = logits ? b.convert(logits, elementTypeOf(output)) : output;
    Expr softened = b.softplus(scores);
    return meanOfAll(b, softened - scores * labels);
  }

  /// For a loss that was asked for they are last, but for sizes of 1.
  int64_t classDimOfLogits(bool isDefault) const {
    std::optional<int64_t> features = featureDimOf(output);
    int64_t last = rankOf(output) - 1;
    if (features > 0 && (isDefault || features == last))
      return *features;
    while (last > 1 && shapeOf(output)[last] == 1)
      --last;
    return last;
  }

  Value ask(const Twine &reason) {
    function.emitError() << "the model has no loss, and cross-entropy does not suit " << name
                         << ", " << reason
                         << "; choose one with --loss bce, --loss mse or --loss output:NAME";
    return {};
  }

  Value crossEntropy(StringRef asked) {
    if (rankOf(output) < 2)
      return ask("which has no dimension for the classes");
    std::optional<Logits> logits = logitsBehindSoftmax(b, output);
    if (!logits && asked.empty() && isExponential(output))
      return ask("which comes from a sigmoid or an exponential, and so holds no logits");
    words = logits ? ", from before the softmax" : "";
    auto [scores, classDim] = logits.value_or(Logits{output, classDimOfLogits(asked.empty())});
    int64_t classes = shapeOf(scores)[classDim];
    if (classes < 2 || classDim == 0)
      return ask("which has a single class");
    words = (", over " + Twine(classes) + " classes" + words).str();
    scores = b.moveDim(b.convert(scores, elementTypeOf(output)), classDim, rankOf(scores) - 1);
    if (asked == "causal-lm" && rankOf(scores) != 3) {
      function.emitError()
          << "--loss causal-lm needs a first output of [batch, length, vocabulary], "
          << "not [" << shapeOf(output) << "]";
      return {};
    }
    Value labels = labelsOf(function, shapeOf(scores).drop_back(), b.getI64Type());
    if (!labels)
      return {};
    if (asked == "causal-lm")
      labels = nextTokens(labels);
    auto perRow = RankedTensorType::get(shapeOf(labels), elementTypeOf(scores));
    Expr total = b.sumAll(
        CrossEntropyOp::create(b, perRow, perRow, scores, labels, ignoredLabel).getResult());
    return total / b.sumAll(b.convert(notEqual(b(labels), ignoredLabel), elementTypeOf(scores)));
  }

  /// Shifting the labels, rather than cutting the logits, spares a copy of the largest tensor.
  Value nextTokens(Value labels) {
    if (auto input = dyn_cast<BlockArgument>(labels))
      function.setArgAttr(input.getArgNumber(), attr::fallback,
                          b.getStringAttr(inputName(function.getArgument(0))));
    int64_t length = shapeOf(labels)[1];
    return b.resizeDim(b.sliceDim(labels, 1, 1, length - 1), 1, length, ignoredLabel);
  }

  Builder &b;
  func::FuncOp function;
  std::string name;
  Expr output;
};

/// The output that the default loss is of. Null after an error.
const NamedValue *findScores(func::FuncOp function, ArrayRef<NamedValue> outputs) {
  if (const auto *named = llvm::find_if(outputs, [](auto &one) { return one.name == "logits"; });
      named != outputs.end())
    return named;
  const NamedValue &first = outputs.front();
  bool soundsLikeFeatures =
      llvm::any_of(std::array{"hidden_state", "embed", "pooler", "feature"}, [&](StringRef word) {
        return StringRef(first.name).contains_insensitive(word);
      });
  if (!soundsLikeFeatures && llvm::none_of(outputs.drop_front(), [&](const NamedValue &other) {
        return passesThroughLayer(first.value, other.value);
      }))
    return &first;
  function.emitError() << "the model has no loss, and its first output, '" << first.name
                       << "', seems to hold features rather than logits; export it with a head or "
                          "a loss, or choose one with --loss cross-entropy or --loss mse";
  return nullptr;
}

/// Whether the labels are read from their second position on, as by a model that predicts the next
/// token.
bool areShifted(Value labels) {
  return llvm::any_of(labels.getUsers(), [](Operation *user) {
    if (auto slice = dyn_cast<SliceOp>(user))
      return slice.getStarts().back() == 1;
    return (isa<PadOp, ReshapeOp>(user) || isElementwise(user)) && !isFloat(user->getResult(0)) &&
           areShifted(user->getResult(0));
  });
}

/// Such a model can take its tokens for labels, if the data has none.
void noteOwnShift(func::FuncOp function) {
  for (BlockArgument input :
       function.getArguments().drop_front(function.getNumArguments() > 0 ? 1 : 0))
    if (BlockArgument tokens = function.getArgument(0);
        inputName(input) == "labels" && rankOf(input) == 2 && !isFloat(input) && !isFloat(tokens) &&
        shapeOf(input) == shapeOf(tokens) && areShifted(input))
      function.setArgAttr(input.getArgNumber(), attr::fallback,
                          StringAttr::get(function.getContext(), inputName(tokens)));
}

struct AddLoss : impl::AddLossBase<AddLoss> {
  using Base::Base;

  void describe(const Twine &words) {
    getOperation()->setAttr(attr::lossInWords, StringAttr::get(&getContext(), words));
  }

  Value meanOfOutput(Builder &b, const NamedValue &output) {
    describe((rankOf(output.value) == 0 ? "the output '" : "the mean of the output '") +
             output.name + "'");
    Expr values = b.convert(output.value, wideFloatOf(output.value));
    return rankOf(values) == 0 ? values : meanOfAll(b, values);
  }

  /// Null after an error.
  Value buildLoss(Builder &b, func::FuncOp function) {
    SmallVector<NamedValue> outputs = namedResults(function);
    auto names = [](ArrayRef<NamedValue> all) {
      return llvm::join(llvm::map_range(all, [](const NamedValue &one) { return one.name; }), ", ");
    };

    StringRef kind = loss;
    bool isOutput = kind.consume_front("output:");
    for (const NamedValue &output : outputs)
      if (isOutput ? output.name == kind : kind.empty() && output.name == "loss")
        return meanOfOutput(b, output);
    if (isOutput) {
      function.emitError() << "--loss: the model has no output '" << kind << "', only "
                           << names(outputs);
      return {};
    }
    auto scalars = llvm::filter_to_vector(outputs, [&](const NamedValue &output) {
      return kind.empty() && rankOf(output.value) == 0 && isFloat(output.value);
    });
    if (scalars.size() == 1 && outputs.size() > 1)
      getOperation()->setAttr(attr::guessedLoss, b.getStringAttr(scalars.front().name));
    if (scalars.size() == 1)
      return meanOfOutput(b, scalars.front());
    if (scalars.size() > 1) {
      function.emitError() << "the model has several scalar outputs (" << names(scalars)
                           << "); choose one with --loss output:NAME";
      return {};
    }
    const NamedValue *scores = kind.empty() ? findScores(function, outputs) : &outputs.front();
    if (!scores)
      return {};
    Criterion criterion(b, function, *scores);
    Value value = criterion.build(kind);
    describe(criterion.words);
    return value;
  }

  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    Builder b(returnOf(function));
    b.setLoc(NameLoc::get(b.getStringAttr("loss")));
    noteOwnShift(function);
    Value value = buildLoss(b, function);
    if (!value)
      return signalPassFailure();
    setResults(function, {{"loss", b.convert(value, b.getF32Type())}});
    function.setName(functionName);
    eraseDeadOps(function);
  }
};

} // namespace
} // namespace acc
