// Gives each node the tensors that its recorded call had. The optimiser merges equal initializers,
// transposes weights, and deletes zero biases and `detach`.
#include "Record.h"
#include "Steps.h"

#include "acc/Support/Text.h"

namespace acc::importer {

namespace {

class ArgumentRestorer {
public:
  ArgumentRestorer(Editor &editor, const Record &record) : editor(editor), record(record) {}

  void run(Findings &findings) {
    for (onnx::NodeProto *node : editor.nodes())
      nameTies(*node);
    for (onnx::NodeProto *node : editor.nodes()) {
      for (int index = 0; index < node->input_size(); ++index)
        restoreInput({node, index});
      restoreBias(*node);
    }
    std::vector<std::string> attached = restoreDetaches();
    report(findings.remarks, "restored what the exporter merged, transposed or deleted:", restored,
           "");
    report(findings.warnings, "the exporter dropped detach(), so gradients flow back through",
           attached, advice::unoptimised);
  }

private:
  /// The entry, if the file has no tensor of that name.
  const Entry *ifLost(const Entry *entry) const {
    return entry && !editor.isTaken(entry->name) ? entry : nullptr;
  }

  /// What the node's own module calls a tensor like `entry`, if no call has that as an argument.
  const Entry *counterpart(const onnx::NodeProto &node, const Entry &entry) const {
    const Entry *own = record.named(memberOf(moduleOf(node).first, leafOf(entry.name)));
    return own && own != &entry && !own->isPassed ? own : nullptr;
  }

  /// A module that is passed another's weight, and never its own, has the two tied.
  void nameTies(const onnx::NodeProto &node) {
    for (const std::string &argument : record.callOf(node).arguments)
      if (const Entry *passed = record.passedAs(argument))
        if (const Entry *own = ifLost(counterpart(node, *passed))) {
          editor.addAlias(passed->name, own->name);
          aliases.insert(own);
        }
  }

  void restoreInput(Use use) {
    Tensor *tensor = editor.initializer(use.value());
    if (!tensor)
      return unshareNode(use);
    const Entry *direct = record.named(tensor->name());
    SmallVector<const Entry *> folded = record.parametersIn(tensor->name());
    if (!direct && folded.size() != 1)
      return;

    StringRef argument = record.argumentOf(use);
    if (argument == noTensor && direct)
      return separateConstant(use, *tensor);
    const Entry *wanted = record.passedAs(argument);
    if (wanted && isTransposed(use, *tensor))
      return restoreTransposed(use, *tensor, *wanted);
    if (wanted && StringRef(record.callOf(*use.node).op).ends_with("group_norm") && !direct)
      return restoreVector(use, *tensor, *wanted);

    const Entry *held = direct ? direct : folded.front();
    if (!wanted)
      wanted = counterpart(*use.node, *held);
    if (!wanted || wanted == held || aliases.contains(wanted))
      return;
    if (direct)
      separate(use, *tensor, *wanted);
    else
      separateFolded(use, *tensor, *wanted);
  }

  bool isTransposed(Use use, const Tensor &tensor) const {
    return record.callOf(*use.node).op == "linear" && tensor.dims_size() == 2 &&
           (use.is("MatMul", 1) || (use.is("Gemm", 1) && integerOf(*use.node, "transB") == 0));
  }

  /// The tensor of `entry`, which starts as a copy of `like` if the file has none.
  Tensor *provide(const Entry &entry, const Tensor &like,
                  function_ref<void(Tensor &)> adjust = nullptr) {
    if (!ifLost(&entry))
      return editor.initializer(entry.name);
    Tensor &made = editor.copy(like, entry.name, entry.kind());
    if (!entry.isSaved)
      editor.setNote(entry.name, key::persistent, "False");
    if (adjust)
      adjust(made);
    restored.push_back(entry.name);
    return &made;
  }

  void separate(Use use, const Tensor &merged, const Entry &wanted) {
    if (const Tensor *own = provide(wanted, merged); own && dimsOf(*own) == dimsOf(merged))
      editor.setInput(use, own->name());
  }

  void separateFolded(Use use, const Tensor &merged, const Entry &wanted) {
    std::string &name = foldedCopies[{&merged, &wanted}];
    if (name.empty()) {
      name = editor.copy(merged, editor.freshName(merged.name()), "").name();
      editor.setNote(name, key::foldedFrom, "['" + wanted.name + "', 'merged']");
    }
    editor.setInput(use, name);
  }

  /// A number in the model's code that happened to equal a parameter.
  void separateConstant(Use use, const Tensor &merged) {
    std::string &name = foldedCopies[{&merged, nullptr}];
    if (name.empty())
      name = editor.copy(merged, editor.freshName("constant"), kind::constant).name();
    editor.setInput(use, name);
  }

  void restoreTransposed(Use use, const Tensor &folded, const Entry &wanted) {
    const Tensor *own = provide(wanted, folded, transposeLazily);
    if (own && dimsOf(*own) == Shape{folded.dims(1), folded.dims(0)})
      feedThrough(use, "Transpose", {own->name()});
  }

  void restoreVector(Use use, const Tensor &folded, const Entry &wanted) {
    int64_t count = product(dimsOf(folded));
    const Tensor *own = provide(wanted, folded, [&](Tensor &tensor) {
      tensor.clear_dims();
      tensor.add_dims(count);
    });
    if (own && dimsOf(*own) == Shape{count})
      feedThrough(use, "Reshape", {own->name(), editor.addIntegers("shape", dimsOf(folded))});
  }

  onnx::NodeProto &feedThrough(Use use, StringRef op, ArrayRef<std::string> inputs) {
    onnx::NodeProto &node =
        editor.addNode(op, inputs, editor.freshName(inputs[0] + "/" + op.str()));
    editor.setInput(use, node.output(0));
    return node;
  }

  /// Once two modules' tensors are merged, so are the nodes that cut them up.
  void unshareNode(Use use) {
    const onnx::NodeProto *shared = editor.producerOf(use.value());
    if (!shared || shared->input().empty() || moduleOf(*shared) == moduleOf(*use.node) ||
        !llvm::is_contained<StringRef>({"Split", "Slice", "Transpose"}, shared->op_type()))
      return;
    const Tensor *merged = editor.initializer(shared->input(0));
    const Entry *held = record.named(shared->input(0));
    const Entry *wanted = merged && held ? counterpart(*use.node, *held) : nullptr;
    const Tensor *own = wanted ? provide(*wanted, *merged) : nullptr;
    if (!own || dimsOf(*own) != dimsOf(*merged))
      return;
    const onnx::NodeProto *&twin = twins[{shared, wanted}];
    if (!twin) {
      onnx::NodeProto copy = *shared;
      copy.clear_name();
      copy.clear_metadata_props();
      copy.set_input(0, own->name());
      for (std::string &output : *copy.mutable_output())
        output = editor.freshName(output);
      twin = &editor.addNode(std::move(copy));
    }
    auto position = llvm::find(shared->output(), use.value()) - shared->output().begin();
    editor.setInput(use, twin->output(static_cast<int>(position)));
  }

  std::optional<int64_t> outputChannels(const onnx::NodeProto &node) const {
    const Tensor *weight = editor.initializer(node.input(1));
    const onnx::NodeProto *producer = editor.producerOf(node.input(1));
    bool isFlipped = producer && producer->op_type() == "Transpose" && producer->input_size() == 1;
    if (isFlipped)
      weight = editor.initializer(producer->input(0));
    if (!weight || weight->dims_size() < 2)
      return std::nullopt;
    if (node.op_type() == "Gemm")
      return weight->dims((integerOf(node, "transB") != 0) == isFlipped ? 1 : 0);
    if (node.op_type() == "Conv")
      return weight->dims(0);
    int64_t groups = std::max<int64_t>(integerOf(node, "group"), 1);
    if (node.op_type() == "ConvTranspose" && groups <= weight->dims(0))
      return weight->dims(1) * groups;
    return std::nullopt;
  }

  /// The optimiser deletes a bias only when it is all zeros.
  void restoreBias(onnx::NodeProto &node) {
    constexpr int64_t mostChannels = 1 << 24;
    if (node.input_size() != 2 || record.callOf(node).nodes > 2)
      return;
    std::optional<int64_t> channels = outputChannels(node);
    const Entry *bias = channels ? record.passedAs(record.argumentOf({&node, 2})) : nullptr;
    const Entry *weight = bias ? record.passedAs(record.callOf(node).arguments[1]) : nullptr;
    const Tensor *like = weight ? editor.initializer(weight->name) : nullptr;
    if (!like || *channels > mostChannels || isAddedLater(node))
      return;
    Tensor zeros;
    zeros.set_data_type(like->data_type());
    zeros.add_dims(*channels);
    zeros.mutable_raw_data()->resize(*channels * storedSize(like->data_type()));
    separate({&node, 2}, zeros, *bias);
  }

  bool isAddedLater(const onnx::NodeProto &node) const {
    return node.output().empty() || llvm::any_of(editor.usesOf(node.output(0)), [&](Use use) {
             return use.node->op_type() == "Add" &&
                    &record.callOf(*use.node) == &record.callOf(node);
           });
  }

  /// Returns the nodes whose detached argument is nowhere to be found.
  std::vector<std::string> restoreDetaches() {
    auto isDropped = [&](StringRef argument) {
      return stemOf(argument) == "detach" && !record.survives(argument);
    };
    llvm::MapVector<const Call *, std::string> unresolved;
    DenseSet<const Call *> resolved;
    for (onnx::NodeProto *node : editor.nodes()) {
      const Call &call = record.callOf(*node);
      if (llvm::none_of(call.arguments, isDropped))
        continue;
      unresolved.try_emplace(&call, node->name());
      for (int index = 0; index < node->input_size(); ++index) {
        // In x * x.detach() one value is both arguments.
        bool isPositional = call.nodes == 1 &&
                            std::cmp_equal(call.arguments.size(), node->input_size()) &&
                            llvm::count(node->input(), node->input(index)) > 1;
        if (!isDropped(isPositional ? StringRef(call.arguments[index])
                                    : record.argumentOf({node, index})))
          continue;
        addMetadata(feedThrough({node, index}, "Identity", {node->input(index)}), key::fxNode,
                    "torch.ops.aten.detach.default");
        resolved.insert(&call);
      }
    }
    std::vector<std::string> names;
    for (const auto &[call, name] : unresolved)
      if (!resolved.contains(call))
        names.push_back(name);
    return names;
  }

  Editor &editor;
  const Record &record;
  DenseSet<const Entry *> aliases;
  std::map<std::pair<const Tensor *, const Entry *>, std::string> foldedCopies;
  std::map<std::pair<const onnx::NodeProto *, const Entry *>, const onnx::NodeProto *> twins;
  std::vector<std::string> restored;
};

} // namespace

void restoreArguments(Editor &editor, const Record &record, Findings &findings) {
  ArgumentRestorer(editor, record).run(findings);
}

} // namespace acc::importer
