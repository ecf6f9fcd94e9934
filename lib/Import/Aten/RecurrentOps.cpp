// Recurrent layers, a layer at a time through ONNX's ops, and their single steps.

#include "Call.h"

namespace acc::importer::aten {

namespace {

struct Cell {
  StringRef op;
  /// For each of ONNX's gates, its place among PyTorch's.
  Dims gates;
  /// For a plain RNN.
  StringRef activation = {};

  int states() const { return op == "LSTM" ? 2 : 1; }
};

/// One direction of one layer: input and hidden weights, then their biases if there are any.
using Weights = ArrayRef<Value>;

Value reordered(Call &c, const Cell &cell, Value weight) {
  SmallVector<Value> gates = c.node.call("Split", weight, {}, static_cast<int>(cell.gates.size()));
  return c.concat(llvm::map_to_vector(cell.gates, [&](int64_t gate) { return gates[gate]; }), 0);
}

/// Takes [time, batch, width] and the first states. Returns the same, and the last states.
SmallVector<Value> layer(Call &c, const Cell &cell, Value x, ArrayRef<Weights> directions,
                         ArrayRef<Value> states) {
  auto stacked = [&](size_t which) {
    return c.concat(llvm::map_to_vector(directions,
                                        [&](Weights weights) -> Value {
                                          return c.unsqueeze(reordered(c, cell, weights[which]), 0);
                                        }),
                    0);
  };
  Value bias = directions.front().size() > 2 ? c.concat({stacked(2), stacked(3)}, 1) : Value();
  SmallVector<Value> inputs{x, stacked(0), stacked(1), bias, Value()};
  llvm::append_range(inputs, states);
  SmallVector<onnx::AttributeProto> attributes{
      integerAttribute("hidden_size", shapeOf(inputs[2]).back()),
      integerAttribute("linear_before_reset", 1),
      wordAttribute("direction", directions.size() == 2 ? "bidirectional" : "forward")};
  if (!cell.activation.empty()) {
    onnx::AttributeProto &activations = attributes.emplace_back();
    activations.set_name("activations");
    for (size_t left = directions.size(); left > 0; --left)
      activations.add_strings(cell.activation.str());
  }
  SmallVector<Value> results = c.node.call(cell.op, inputs, attributes, 1 + cell.states());
  Expr byBatch = c.b.transpose(results[0], {0, 2, 1, 3});
  results[0] = c.reshape(byBatch, {shapeOf(byBatch)[0], shapeOf(byBatch)[1], -1});
  return results;
}

SmallVector<Value> firstStates(Call &c, const Cell &cell) {
  SmallVector<Value> states = c.tensors("hx");
  c.require(std::ssize(states) == cell.states() && !llvm::is_contained(states, Value()),
            "it needs ", cell.states(), " first states");
  return states;
}

Value sequence(Call &c, const Cell &cell) {
  Expr x = c.floats("input");
  SmallVector<Value> parameters = c.tensors("params");
  SmallVector<Value> first = firstStates(c, cell);
  int64_t layers = c.integer("num_layers");
  int64_t directions = c.flag("bidirectional") ? 2 : 1;
  int64_t each = c.flag("has_biases") ? 4 : 2;
  c.require(layers > 0 && std::ssize(parameters) % (directions * each) == 0 &&
                std::ssize(parameters) / (directions * each) == layers &&
                !llvm::is_contained(parameters, Value()) && rankOf(first[0]) == 3 &&
                shapeOf(first.front()) == shapeOf(first.back()),
            "proj_size is not supported");
  c.require(rankOf(x) == 3 && shapeOf(first[0])[0] == layers * directions,
            "its input or its first state has the wrong shape");
  if (c.flag("batch_first"))
    x = c.b.transpose(x, {1, 0, 2});

  SmallVector<SmallVector<Value>> last(cell.states());
  for (int64_t index : dimRange(0, layers)) {
    SmallVector<Weights> weights;
    for (int64_t direction : dimRange(0, directions))
      weights.push_back(ArrayRef(parameters).slice((index * directions + direction) * each, each));
    auto states = llvm::map_to_vector(first, [&](Value all) -> Value {
      return c.b.sliceDim(all, 0, index * directions, directions);
    });
    if (index > 0 && c.flag("train"))
      x = dropout(c, x, c.number("dropout"));
    SmallVector<Value> results = layer(c, cell, x, weights, states);
    x = c.b(results[0]);
    for (auto [all, state] : llvm::zip(last, llvm::drop_begin(results)))
      all.push_back(state);
  }
  SmallVector<Value> results{c.flag("batch_first") ? c.b.transpose(x, {1, 0, 2}) : x};
  for (ArrayRef<Value> states : last)
    results.push_back(c.concat(states, 0));
  return c.results(results);
}

Value step(Call &c, const Cell &cell) {
  SmallVector<Value> weights{c.floats("w_ih"), c.floats("w_hh")};
  if (c.has("b_ih"))
    weights.append({c.floats("b_ih"), c.floats("b_hh")});
  SmallVector<Value> states = firstStates(c, cell);
  for (Value &state : states)
    state = c.unsqueeze(state, 0);
  SmallVector<Value> results = layer(c, cell, c.unsqueeze(c.self(), 0), Weights(weights), states);
  return c.results(llvm::map_to_vector(llvm::drop_begin(results),
                                       [&](Value state) -> Value { return c.squeeze(state, 0); }));
}

} // namespace

void addRecurrentOps(OpTable &table) {
  for (const auto &[name, cell] : {std::pair<std::string, Cell>{"lstm", {"LSTM", {0, 3, 1, 2}}},
                                   {"gru", {"GRU", {1, 0, 2}}},
                                   {"rnn_tanh", {"RNN", {0}, "Tanh"}},
                                   {"rnn_relu", {"RNN", {0}, "Relu"}}})
    addRules(table, {{name, [cell](Call &c) { return sequence(c, cell); }},
                     {name + "_cell", [cell](Call &c) { return step(c, cell); }}});
}

} // namespace acc::importer::aten
