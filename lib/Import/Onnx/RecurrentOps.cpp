// RNN, GRU and LSTM, as scans over time. The input's projection is one product for all steps.

#include "Node.h"

#include "acc/IR/Scan.h"

namespace acc::importer {

namespace {

enum RecurrentInput : uint8_t { X, W, R, Bias, Lengths, InitialHidden, InitialCell, Peepholes };

/// One direction of a layer, at one time.
struct Cell {
  Node &n;
  Builder &b;
  int64_t width;
  /// This direction's recurrent weights and bias, and peepholes if any.
  Expr weights, bias, peepholes;
  /// [batch, width]. Only an LSTM has a memory.
  Expr hidden, memory;

  Expr gate(Value all, int64_t index) const {
    return b.sliceDim(all, rankOf(all) - 1, index * width, width);
  }

  /// `state` through the recurrent weights of `count` gates.
  Expr project(Value state, int64_t first, int64_t count) const {
    Expr product =
        b.dot({"bh", "gh", "bg"}, state, b.sliceDim(weights, 0, first * width, count * width));
    return product + b.sliceDim(bias, 0, first * width, count * width);
  }

  void stepPlain(Expr input) {
    const onnx::AttributeProto *named = n.attribute("activations");
    bool isRelu = named && !named->strings().empty() && named->strings(0) == "Relu";
    hidden = b(n.call(isRelu ? "Relu" : "Tanh", {input + project(hidden, 0, 1)})[0]);
  }

  /// The gates are update, reset and candidate.
  void stepGru(Expr input) {
    bool resetsLast = n.integer("linear_before_reset", 0) != 0;
    Expr recurrent = project(hidden, 0, resetsLast ? 3 : 2);
    auto opened = [&](int64_t index) {
      Expr part = gate(input, index);
      return b.sigmoid(part + gate(recurrent, index));
    };
    Expr update = opened(0);
    Expr reset = opened(1);
    Expr remembered = resetsLast ? reset * gate(recurrent, 2) : project(reset * hidden, 2, 1);
    Expr candidate = b.tanh(remembered + gate(input, 2));
    hidden = candidate + update * (hidden - candidate);
  }

  /// The gates are input, output, forget and candidate.
  void stepLstm(Expr input) {
    Expr all = input + project(hidden, 0, 4);
    auto opened = [&](int64_t index) {
      Expr part = gate(all, index);
      return b.sigmoid(peepholes ? part + memory * gate(peepholes, index) : part);
    };
    Expr kept = opened(2) * memory;
    Expr admitted = opened(0);
    memory = kept + admitted * b.tanh(gate(all, 3));
    Expr shown = opened(1);
    hidden = shown * b.tanh(memory);
  }
};

class Recurrence {
public:
  Recurrence(Node &n, int64_t gates) : n(n), b(n.b), gates(gates), input(n.floats(X)) {
    n.require(rankOf(input) == 3 && rankOf(n.floats(R)) == 3,
              "its input and weights need three axes");
    n.require(!n.attribute("clip") && n.integer("input_forget", 0) == 0,
              "clip and input_forget are not supported");
    checkActivations();
    input = timeFirst(input);
    width = shapeOf(n.floats(R))[2];
    n.require(shapeOf(input)[0] > 0, "it needs at least one time step");
  }

  Value run(void (Cell::*step)(Expr)) {
    SmallVector<Value> sequences, hiddens, memories;
    for (int64_t index : dimRange(0, directions)) {
      Cell cell = startCell(index);
      Expr projected =
          b.dot({"tbi", "gi", "tbg"}, input, partOf(W, index, {gates * width, shapeOf(input)[2]}));
      projected =
          projected + b.sliceDim(partOf(Bias, index, 2 * gates * width), 0, 0, gates * width);
      sequences.push_back(sweep(cell, step, projected, index == 1 || direction == "reverse"));
      hiddens.push_back(cell.hidden);
      memories.push_back(cell.memory);
    }
    n.setOutput(1, timeFirst(b.stack(hiddens, 0)));
    n.setOutput(2, timeFirst(b.stack(memories, 0)));
    return isBatchFirst ? b.moveDim(b.stack(sequences, 1), 2, 0) : b.stack(sequences, 1);
  }

private:
  void checkActivations() const {
    const onnx::AttributeProto *named = n.attribute("activations");
    for (int index = 0; named && index < named->strings_size(); ++index) {
      const std::string &name = named->strings(index);
      bool isUsual = gates == 1 ? name == named->strings(0) && (name == "Tanh" || name == "Relu")
                                : name == (index % (gates - 1) == 0 ? "Sigmoid" : "Tanh");
      n.require(isUsual, "the activation ", name, " is not supported there");
    }
  }

  /// Its own inverse.
  Expr timeFirst(Value x) { return isBatchFirst ? b.transpose(x, {1, 0, 2}) : b(x); }

  Expr at(Value x, int64_t index) {
    return b.reshape(b.sliceDim(x, 0, index, 1), shapeOf(x).drop_front());
  }

  /// One direction's part of an input; zeros if it is absent.
  Expr partOf(RecurrentInput which, int64_t index, ArrayRef<int64_t> shape) {
    if (!n.has(which))
      return b.full(shape, elementTypeOf(n.floats(0)), 0);
    Expr x = n.floats(which);
    if ((which == InitialHidden || which == InitialCell) && rankOf(x) == 3)
      x = timeFirst(x);
    n.require(rankOf(x) > 0 && shapeOf(x)[0] == directions && shapeOf(x).drop_front() == shape,
              "input ", static_cast<int>(which), " needs the shape ", formatShape(shape),
              " for each direction");
    return at(x, index);
  }

  Cell startCell(int64_t index) {
    Shape state{shapeOf(input)[1], width};
    return {n,
            b,
            width,
            partOf(R, index, {gates * width, width}),
            b.sliceDim(partOf(Bias, index, 2 * gates * width), 0, gates * width, gates * width),
            n.has(Peepholes) ? partOf(Peepholes, index, 3 * width) : Expr(),
            partOf(InitialHidden, index, state),
            partOf(InitialCell, index, state)};
  }

  /// [time, batch, width]: whether each sample's sequence has reached that far.
  Value runningSamples() {
    Shape times(shapeOf(input).take_front(2));
    n.require(shapeOf(n.integers(Lengths)) == ArrayRef(times).drop_front(),
              "it needs a length for each sample");
    Expr isRunning = b.iota(times, 0) < b.convert(n.integers(Lengths), b.getI64Type());
    return b.broadcast(isRunning, withSize(shapeOf(input), 2, width), {0, 1});
  }

  Value sweep(Cell &cell, void (Cell::*step)(Expr), Value projected, bool backwards) {
    SmallVector<Value> sequences{projected};
    if (n.has(Lengths))
      sequences.push_back(runningSamples());
    auto turn = [&](ValueRange states, ValueRange entries) -> SmallVector<Value> {
      cell.hidden = b(states[0]);
      cell.memory = b(states[1]);
      (cell.*step)(b(entries[0]));
      if (!n.has(Lengths))
        return {cell.hidden, cell.memory, cell.hidden};
      // Past its length, a sample keeps its state and gives zeros.
      return {b.select(entries[1], cell.hidden, states[0]),
              b.select(entries[1], cell.memory, states[1]), b.select(entries[1], cell.hidden, 0.0)};
    };
    SmallVector<Value> states{cell.hidden, cell.memory};
    if (int64_t steps = shapeOf(input)[0]; steps > 1) {
      states = buildScan(b, steps, states, sequences, backwards, turn).getResults();
    } else {
      states =
          turn(states, llvm::map_to_vector(sequences, [&](Value x) -> Value { return at(x, 0); }));
      states[2] = b.stack(states[2], 0);
    }
    cell.hidden = b(states[0]);
    cell.memory = b(states[1]);
    return states[2];
  }

  Node &n;
  Builder &b;
  int64_t gates;
  Expr input;
  int64_t width = 0;
  bool isBatchFirst = n.integer("layout", 0) != 0;
  std::string direction = n.word("direction", "forward");
  int64_t directions = direction == "bidirectional" ? 2 : 1;
};

} // namespace

void addRecurrentOps(OpTable &table) {
  table.insert({
      {"RNN", [](Node &n) { return Recurrence(n, 1).run(&Cell::stepPlain); }},
      {"GRU", [](Node &n) { return Recurrence(n, 3).run(&Cell::stepGru); }},
      {"LSTM", [](Node &n) { return Recurrence(n, 4).run(&Cell::stepLstm); }},
  });
}

} // namespace acc::importer
