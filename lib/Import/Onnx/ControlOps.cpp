// If, Loop and Scan. A loop becomes a `step.scan` if all its turns are alike, and is else unrolled.

#include "Node.h"

#include "acc/IR/Scan.h"

namespace acc::importer {

namespace {

const onnx::GraphProto &graphOf(Node &n, StringRef name) {
  n.require(n.attribute(name) && n.attribute(name)->has_g(), "it needs a ", name.str());
  return n.attribute(name)->g();
}

/// Gives a tensor or a sequence a second name.
void alias(Scope &scope, const std::string &name, const std::string &source) {
  if (scope.sequences.contains(source))
    scope.sequences[name] = scope.sequences.lookup(source);
  else
    scope.values[name] = scope.find(source);
  if (scope.fileTypes.contains(source))
    scope.fileTypes[name] = scope.fileTypes.lookup(source);
}

Value branch(Node &n) {
  const onnx::GraphProto &taken = graphOf(n, n.knownNumber(0) != 0 ? "then_branch" : "else_branch");
  n.scope.importSubgraph(taken);
  for (int index = 0; index < taken.output_size(); ++index)
    if (n.wants(index))
      alias(n.scope, n.proto.output(index), taken.output(index).name());
  return {};
}

/// What Loop and Scan share. A Loop's turn number is a sequence here, and its condition is known.
class Recurrence {
public:
  /// The node's carried inputs start at `first`, and so do the body's. A Loop's body has its
  /// condition before the carried outputs.
  Recurrence(Node &n, int first, int carried)
      : n(n), b(n.b), scope(n.scope), body(graphOf(n, "body")), first(first), carried(carried),
        conditions(first > 0 ? 1 : 0) {
    n.require(carried >= 0 && body.input_size() == n.proto.input_size() &&
                  body.output_size() >= conditions + carried,
              "its body has the wrong number of inputs or outputs");
  }

  /// The input of the body that gets the entries of each sequence.
  SmallVector<std::pair<int, Value>> sequences;

  /// Sets the carried outputs, and returns the stacks. Without a count, the condition alone ends
  /// it.
  SmallVector<Value> run(std::optional<int64_t> count) {
    std::optional<SmallVector<Value>> stacks = count > 1 ? tryToScan(*count) : std::nullopt;
    if (!stacks)
      stacks = unroll(count.value_or(INT64_MAX));
    for (int index = 0; index < body.output_size() - conditions; ++index)
      if (n.wants(index) && scope.fileTypes.contains(outputName(index)))
        scope.fileTypes[n.proto.output(index)] = scope.fileTypes.lookup(outputName(index));
    return *stacks;
  }

private:
  static constexpr int64_t mostUnrolled = 4096;

  const std::string &inputName(int index) const { return body.input(first + index).name(); }
  const std::string &outputName(int index) const { return body.output(conditions + index).name(); }

  void importTurn(ValueRange entries, Value number) {
    for (auto [sequence, entry] : llvm::zip(sequences, entries)) {
      scope.values[body.input(sequence.first).name()] = entry;
      scope.fileTypes[body.input(sequence.first).name()] = n.fileTypeOf(sequence.first);
    }
    if (conditions > 0) {
      scope.values[body.input(0).name()] = number;
      scope.values[body.input(1).name()] = b.full({}, b.getI1Type(), 1);
    }
    scope.importSubgraph(body);
  }

  bool goesOn() {
    if (conditions == 0 || !n.has(1))
      return true;
    DenseElementsAttr known = scope.evaluator(scope.find(body.output(0).name()));
    n.require(known && known.size() == 1 && known.getElementType().isInteger(1),
              "its condition must not depend on the data, since shapes are static");
    return integersOf(known).front() != 0;
  }

  SmallVector<Value> outputsFrom(int index) {
    SmallVector<Value> outputs;
    for (; index < body.output_size() - conditions; ++index)
      outputs.push_back(scope.find(outputName(index)));
    return outputs;
  }

  /// Nothing, and the scope as it was, if the turns differ: in shapes, in their random numbers, or
  /// in the buffers that they leave.
  std::optional<SmallVector<Value>> tryToScan(int64_t count) {
    Scope before = scope;
    Location location = b.getLoc();
    // Whatever is really wrong with the body is reported when it is unrolled.
    ScopedDiagnosticHandler quiet(b.getContext(), [](Diagnostic &) { return success(); });
    std::optional<SmallVector<Value>> stacks;
    try {
      stacks = scan(count, before);
    } catch (const InputError &) {
      scope.values = before.values;
      scope.updatedBuffers = before.updatedBuffers;
      scope.randomStreams = before.randomStreams;
    }
    scope.evaluator = {}; // It has seen ops that are gone.
    b.setLoc(location);
    return stacks;
  }

  SmallVector<Value> scan(int64_t count, const Scope &before) {
    SmallVector<Value> inits, over(llvm::make_second_range(sequences));
    for (int index = 0; index < carried; ++index) {
      inits.push_back(n.input(first + index));
      alias(scope, inputName(index), n.proto.input(first + index));
    }
    over.push_back(b.iota(count, 0));
    ScanOp op = buildScan(b, count, inits, over, false, [&](ValueRange values, ValueRange entries) {
      for (int index = 0; index < carried; ++index)
        scope.values[inputName(index)] = values[index];
      importTurn(entries, entries.back());
      SmallVector<Value> yielded = outputsFrom(0);
      n.require(
          goesOn() && scope.randomStreams == before.randomStreams &&
              scope.updatedBuffers == before.updatedBuffers &&
              llvm::equal(ValueRange(yielded).take_front(carried).getTypes(), values.getTypes()),
          "its turns differ");
      return yielded;
    });
    for (int index = 0; index < carried; ++index)
      n.setOutput(index, op.getFinals()[index]);
    return op.getStacks();
  }

  SmallVector<Value> unroll(int64_t count) {
    // A turn may swap its carried values, so they wait under other names.
    auto waiting = [&](int index) { return text('\0', inputName(index)); };
    for (int index = 0; index < carried; ++index)
      alias(scope, waiting(index), n.proto.input(first + index));
    SmallVector<SmallVector<Value>> outputs(body.output_size() - conditions - carried);
    for (int64_t turn = 0; turn < count; ++turn) {
      n.require(turn < mostUnrolled, "its turns differ, so it is unrolled, and then takes at most ",
                mostUnrolled);
      for (int index = 0; index < carried; ++index)
        alias(scope, inputName(index), waiting(index));
      SmallVector<Value> entries;
      for (Value sequence : llvm::make_second_range(sequences))
        entries.push_back(
            b.reshape(b.sliceDim(sequence, 0, turn, 1), shapeOf(sequence).drop_front()));
      importTurn(entries, b.integer(turn));
      for (int index = 0; index < carried; ++index)
        alias(scope, waiting(index), outputName(index));
      for (auto [all, output] : llvm::zip(outputs, outputsFrom(carried)))
        all.push_back(output);
      if (!goesOn())
        break;
    }
    for (int index = 0; index < carried; ++index)
      if (n.wants(index))
        alias(scope, n.proto.output(index), waiting(index));
    return llvm::map_to_vector(outputs, [&](ArrayRef<Value> all) -> Value {
      n.require(!all.empty() && llvm::all_equal(ValueRange(all).getTypes()),
                "it needs at least one turn, and outputs of one shape in all");
      return b.stack(all, 0);
    });
  }

  Node &n;
  Builder &b;
  Scope &scope;
  const onnx::GraphProto &body;
  int first, carried, conditions;
};

Value loop(Node &n) {
  // An exporter gives a `while` the largest count there is.
  constexpr double endless = 1 << 30;
  int carried = n.proto.input_size() - 2;
  std::optional<int64_t> count;
  if (n.has(1) && n.knownNumber(1) == 0)
    count = 0;
  else if (n.has(0) && n.knownNumber(0) < endless)
    count = static_cast<int64_t>(std::max(n.knownNumber(0), 0.0));
  for (auto [index, stack] : llvm::enumerate(Recurrence(n, 2, carried).run(count)))
    n.setOutput(carried + static_cast<int>(index), stack);
  return {};
}

Value scan(Node &n) {
  n.require(n.scope.opset >= 9, "it needs opset 9 or later");
  int64_t count = n.integer("num_scan_inputs", 0);
  n.require(count > 0 && count <= n.proto.input_size(), "it needs an input to go along");
  int carried = n.proto.input_size() - static_cast<int>(count);
  auto entry = [&](StringRef list, size_t index) {
    Dims given = n.list(-1, list).value_or(Dims());
    return index < given.size() ? given[index] : 0;
  };
  auto directed = [&](Value x, bool isReversed) {
    int64_t size = shapeOf(x)[0];
    return isReversed && size > 1 ? n.b.sliceDim(x, 0, size - 1, size, -1) : x;
  };

  Recurrence recurrence(n, 0, carried);
  for (int index = 0; index < count; ++index) {
    Value x = n.input(carried + index);
    x = n.b.moveDim(x, n.axis(entry("scan_input_axes", index), rankOf(x)), 0);
    recurrence.sequences.emplace_back(carried + index,
                                      directed(x, entry("scan_input_directions", index) != 0));
    n.require(shapeOf(x)[0] == shapeOf(recurrence.sequences[0].second)[0],
              "its inputs differ in length");
  }
  SmallVector<Value> stacks = recurrence.run(shapeOf(recurrence.sequences[0].second)[0]);
  for (auto [index, stack] : llvm::enumerate(stacks))
    n.setOutput(carried + static_cast<int>(index),
                n.b.moveDim(directed(stack, entry("scan_output_directions", index) != 0), 0,
                            n.axis(entry("scan_output_axes", index), rankOf(stack))));
  return {};
}

} // namespace

void addControlOps(OpTable &table) {
  table.insert({{"If", branch}, {"Loop", loop}, {"Scan", scan}});
}

} // namespace acc::importer
