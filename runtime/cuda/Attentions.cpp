#include "CudnnCalls.h"

#include "Cudnn.h"
#include "acc/Program/Isolation.h"
#include "acc/Program/Workspaces.h"
#include "acc/Support/Arithmetic.h"

#include <algorithm>
#include <map>
#include <unordered_map>

namespace acc::runtime::cuda {
namespace {

using program::Attention;
using program::DType;
using program::Shape;
using Graph = fe::graph::Graph;
using Tensor = std::shared_ptr<fe::graph::Tensor_attributes>;

/// The numbers by which a plan knows its tensors.
enum Role : int64_t {
  Q = 1,
  K,
  V,
  O,
  Statistics,
  Bias,
  Seed,
  SeedOffset,
  DO,
  DQ,
  DK,
  DV,
  QueryCounts,
  KeyCounts,
  FirstRanks,
  LastRanks,
  KeyRanks
};

/// In cuDNN's order: [batch, heads, positions, width].
struct Layout {
  Shape dims, strides;

  auto operator<=>(const Layout &) const = default;
};

/// All that a plan depends on.
struct Problem {
  DType type;
  float scale, dropout;
  bool causal;
  std::map<Role, Layout> layouts;

  auto operator<=>(const Problem &) const = default;
};

/// A dimension of size 1 has no meaningful stride, yet cuDNN checks it: give it a dense one.
Layout makeLayout(Shape dims, Shape strides) {
  int64_t extent = 1;
  for (int dim = 3; dim >= 0; --dim) {
    if (dims[dim] == 1)
      strides[dim] = extent;
    extent = std::max(extent, dims[dim] * strides[dim]);
  }
  return {std::move(dims), std::move(strides)};
}

/// cuDNN repeats a bias along its dimensions of size 1.
Layout biasLayout(const Attention &attention) {
  Shape dims{attention.batch, attention.heads, attention.queries, attention.keys};
  for (size_t dim = 0; dim < dims.size(); ++dim)
    if (attention.bias->strides[dim] == 0)
      dims[dim] = 1;
  return makeLayout(dims, attention.bias->strides);
}

/// Unless it is told the lengths, the backward pass may score the spare part of its last tile as 0.
/// Below a log-sum-exp of -88.7 that overflows, and the gradients are NaN. Limits exclude the
/// lengths, and hide a key whose rank reads as 0.
bool needsLengths(const Attention &op) {
  constexpr int64_t tile = 128;
  return op.gradient && !op.limits && (op.queries % tile != 0 || op.keys % tile != 0);
}

/// A tensor that cuDNN gets an aligned copy of, in the workspace.
struct Staged {
  Role role;
  int64_t place, bytes;
  bool isResult;
};

/// An instruction, taken apart into what chooses a plan and what a plan is run on.
struct Call {
  explicit Call(const Attention &op) : problem{op.type, op.scale, op.dropout, op.causal} {
    // The program puts positions before heads.
    auto addSequence = [&](Role role, const Shape &dims, const program::Strided &tensor) {
      const Shape &by = tensor.strides;
      requireAlignment(tensor.address.offset);
      add(role, tensor.address, makeLayout(dims, {by[0], by[2], by[1], by[3]}));
    };

    Shape queryDims{op.batch, op.heads, op.queries, op.width};
    Shape keyDims{op.batch, op.keyHeads, op.keys, op.width};
    addSequence(Q, queryDims, op.q);
    addSequence(K, keyDims, op.k);
    addSequence(V, keyDims, op.v);
    addSequence(O, queryDims, op.output);
    Shape perQuery{op.batch, op.heads, op.queries, 1};
    add(Statistics, op.statistics, {perQuery, program::denseStrides(perQuery)});
    stageIfUnaligned(Statistics, DType::F32, /*isResult=*/!op.gradient);
    if (op.bias) {
      add(Bias, op.bias->address, biasLayout(op));
      stageIfUnaligned(Bias, op.type, /*isResult=*/false);
    }
    if (op.limits) {
      Layout ofQueries = makeLayout({op.batch, 1, op.queries, 1}, {op.queries, 0, 1, 0});
      add(FirstRanks, op.limits->first, ofQueries);
      add(LastRanks, op.limits->last, ofQueries);
      add(KeyRanks, op.limits->ranks, makeLayout({op.batch, 1, 1, op.keys}, {op.keys, 0, 0, 1}));
      for (Role role : {FirstRanks, LastRanks, KeyRanks})
        stageIfUnaligned(role, DType::I32, /*isResult=*/false);
    }
    if (op.dropout > 0) {
      Layout scalar{{1, 1, 1, 1}, {1, 1, 1, 1}};
      add(Seed, op.dropoutKeys, scalar);
      problem.layouts[SeedOffset] = scalar;
    }
    if (op.gradient) {
      addSequence(DO, queryDims, op.gradient->output);
      addSequence(DQ, queryDims, op.queryGradient());
      addSequence(DK, keyDims, op.keyGradient());
      addSequence(DV, keyDims, op.valueGradient());
    }
    if (needsLengths(op))
      problem.layouts[QueryCounts] =
          problem.layouts[KeyCounts] = {{op.batch, 1, 1, 1}, {1, 1, 1, 1}};
  }

  void add(Role role, program::Address address, Layout layout) {
    problem.layouts[role] = std::move(layout);
    addresses[role] = address;
  }

  void stageIfUnaligned(Role role, DType type, bool isResult) {
    constexpr int64_t workspaceAlignment = 256;
    if (addresses[role].offset % cudnnAlignment == 0)
      return;
    const Layout &layout = problem.layouts[role];
    staged.push_back(
        {role, stagedBytes, program::extentOf(layout.dims, layout.strides, type), isResult});
    stagedBytes += roundUp(staged.back().bytes, workspaceAlignment);
  }

  Problem problem;
  std::map<Role, program::Address> addresses;
  std::vector<Staged> staged;
  /// cuDNN's own workspace follows.
  int64_t stagedBytes = 0;
};

/// The scores, with the lowest bias in place of those that the limits hide. cuDNN takes no op whose
/// first operand lies in memory, and neither `<` nor `and` in this place.
Tensor withinLimits(Graph &graph, Tensor scores, const std::array<Tensor, 3> &limits) {
  using enum fe::PointwiseMode_t;
  using Type = fe::DataType_t;
  auto options = [](fe::PointwiseMode_t mode, Type type = Type::INT32) {
    return fe::graph::Pointwise_attributes().set_mode(mode).set_compute_data_type(type);
  };
  auto typed = [](Tensor tensor, Type type) {
    tensor->set_data_type(type);
    return tensor;
  };
  Tensor key = typed(graph.pointwise(scores, options(GEN_INDEX).set_axis(3)), Type::INT32);
  Tensor rank = typed(graph.pointwise(key, limits[2], options(ADD)), Type::INT32);
  rank = typed(graph.pointwise(rank, key, options(SUB)), Type::INT32);
  for (const auto &[relation, bound] : {std::pair(CMP_GE, limits[0]), {CMP_LE, limits[1]}})
    scores =
        graph.pointwise(scores, std::make_shared<fe::graph::Tensor_attributes>(program::lowestBias),
                        typed(graph.pointwise(rank, bound, options(relation)), Type::BOOLEAN),
                        options(BINARY_SELECT, Type::FLOAT));
  return scores;
}

/// States a problem as a cuDNN graph.
class GraphWriter {
public:
  GraphWriter(Graph &graph, const Problem &problem) : graph(graph), problem(problem) {}

  void write() {
    graph.set_io_data_type(typeOf(Q))
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    if (problem.layouts.contains(DO))
      writeBackward();
    else
      writeForward();
  }

private:
  void writeForward() {
    auto [o, statistics] =
        graph.sdpa(input(Q), input(K), input(V),
                   options<fe::graph::SDPA_attributes>().set_generate_stats(true));
    output(O, o);
    output(Statistics, statistics);
  }

  void writeBackward() {
    auto [dq, dk, dv] = graph.sdpa_backward(
        input(Q), input(K), input(V), input(O), input(DO), input(Statistics),
        options<fe::graph::SDPA_backward_attributes>().set_deterministic_algorithm(true));
    output(DQ, dq);
    output(DK, dk);
    output(DV, dv);
  }

  template <typename Options>
  Options options() {
    Options result;
    result.set_attn_scale(problem.scale)
        .set_causal_mask(problem.causal && !problem.layouts.contains(KeyRanks));
    if (problem.layouts.contains(Bias))
      result.set_bias(input(Bias));
    if (problem.layouts.contains(KeyRanks))
      result.set_score_mod(
          [limits = std::array{input(FirstRanks), input(LastRanks), input(KeyRanks)},
           causal = problem.causal](const std::shared_ptr<Graph> &inner, Tensor scores) {
            scores = withinLimits(*inner, scores, limits);
            // In this form cuDNN may skip the tiles above the diagonal.
            return causal ? fe::graph::attn::score_modifiers::causal_mask(inner, scores) : scores;
          });
    if (problem.layouts.contains(Seed))
      result.set_dropout(problem.dropout, input(Seed), input(SeedOffset));
    if (problem.layouts.contains(KeyCounts))
      result.set_padding_mask(true)
          .set_seq_len_q(input(QueryCounts))
          .set_seq_len_kv(input(KeyCounts));
    return result;
  }

  Tensor input(Role role) {
    fe::graph::Tensor_attributes tensor;
    describe(role, tensor);
    return graph.tensor(tensor);
  }

  void output(Role role, const Tensor &tensor) { describe(role, tensor->set_output(true)); }

  void describe(Role role, fe::graph::Tensor_attributes &tensor) const {
    const Layout &layout = problem.layouts.at(role);
    tensor.set_uid(role)
        .set_dim(layout.dims)
        .set_stride(layout.strides)
        .set_data_type(typeOf(role));
  }

  fe::DataType_t typeOf(Role role) const {
    if (role == Statistics)
      return fe::DataType_t::FLOAT;
    if (role == Seed || role == SeedOffset)
      return fe::DataType_t::INT64;
    if (role >= QueryCounts)
      return fe::DataType_t::INT32;
    if (problem.type == DType::BF16)
      return fe::DataType_t::BFLOAT16;
    if (problem.type == DType::F16)
      return fe::DataType_t::HALF;
    throw Declined(text("cuDNN has no attention in ", program::name(problem.type)));
  }

  Graph &graph;
  const Problem &problem;
};

struct Plan {
  Graph graph;
  int64_t workspaceBytes = 0;
  /// The inputs that never change.
  std::map<Role, DeviceMemory> constants;
};

} // namespace

template <>
struct Attentions::Library {
  explicit Library(cudaStream_t stream) : stream(stream), handle(openCudnn(stream)) {}

  Plan &planFor(const Call &call, int64_t workspaceBytes) {
    const Problem &problem = call.problem;
    auto subject = [&] {
      return text("attention of ", formatShape(problem.layouts.at(Q).dims), " to ",
                  problem.layouts.at(K).dims[2], " keys");
    };
    std::unique_ptr<Plan> &plan = plans[problem];
    if (!plan)
      plan = build(problem, subject());
    if (int64_t needed = call.stagedBytes + plan->workspaceBytes; needed > workspaceBytes)
      throw Declined(text("cuDNN ", cudnnVersion(), " wants a workspace of ", formatBytes(needed),
                          " for ", subject(), ", where ", formatBytes(workspaceBytes),
                          " is planned"));
    return *plan;
  }

  std::unique_ptr<Plan> build(const Problem &problem, const std::string &subject) const {
    auto plan = std::make_unique<Plan>();
    GraphWriter(plan->graph, problem).write();
    declineUnless(plan->graph.build(handle.get(), {fe::HeurMode_t::A}), subject);
    declineUnless(plan->graph.get_workspace_size(plan->workspaceBytes), subject);
    // The key is new for every op and step, so the generator always starts from its beginning.
    if (problem.layouts.contains(SeedOffset))
      plan->constants[SeedOffset] = allocateOnDevice(sizeof(int64_t), "dropout's counter");
    if (problem.layouts.contains(KeyCounts))
      for (auto [role, of] : {std::pair(QueryCounts, Q), {KeyCounts, K}})
        plan->constants[role] = lengthsOf(problem.layouts.at(of).dims);
    return plan;
  }

  DeviceMemory lengthsOf(const Shape &dims) const {
    std::vector lengths(dims[0], static_cast<int32_t>(dims[2]));
    auto bytes = std::as_bytes(std::span(lengths));
    DeviceMemory memory = allocateOnDevice(std::ssize(bytes), "attention's lengths");
    copyToDevice(memory.get(), bytes, stream);
    return memory;
  }

  void run(const Call &call, const CallMemory &memory) {
    Plan &plan = planFor(call, memory.workspaceBytes);
    std::unordered_map<int64_t, void *> pointers;
    for (auto [role, address] : call.addresses)
      pointers[role] = memory.arena + address;
    for (const auto &[role, constant] : plan.constants)
      pointers[role] = constant.get();
    auto copyStaged = [&](bool results) {
      for (const Staged &tensor : call.staged) {
        std::byte *own = memory.arena + call.addresses.at(tensor.role);
        std::byte *copy = memory.workspace + tensor.place;
        pointers[tensor.role] = copy;
        if (tensor.isResult == results)
          check(cudaMemcpyAsync(results ? own : copy, results ? copy : own, tensor.bytes,
                                cudaMemcpyDeviceToDevice, stream),
                "running attention");
      }
    };
    copyStaged(/*results=*/false);
    check(plan.graph.execute(handle.get(), pointers, memory.workspace + call.stagedBytes),
          "running attention");
    copyStaged(/*results=*/true);
  }

  cudaStream_t stream;
  CudnnHandle handle;
  /// Null where cuDNN has declined.
  std::map<Problem, std::unique_ptr<Plan>> plans;
};

template <>
void Attentions::plan(const Attention &op, int64_t workspaceBytes) {
  for (const Attention &piece : program::splitAttention(op))
    library().planFor(Call(piece), workspaceBytes);
}

template <>
void Attentions::enqueue(const Attention &op, const CallMemory &memory) {
  // The forward pass is split too, so that both draw the same dropout mask.
  for (const Attention &piece : program::splitAttention(op))
    library().run(Call(piece), memory);
}

} // namespace acc::runtime::cuda
