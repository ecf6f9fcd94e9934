#include "CudnnCalls.h"

#include "Cudnn.h"
#include "acc/Program/Workspaces.h"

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
enum Role : int64_t { Q = 1, K, V, O, Statistics, Bias, Seed, SeedOffset, DO, DQ, DK, DV };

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

/// An instruction, taken apart into what chooses a plan and what a plan is run on.
struct Call {
  Call(const Attention &attention, std::byte *arena, std::byte *zero)
      : problem{attention.type, attention.scale, attention.dropout, attention.causal} {
    auto add = [&](Role role, std::byte *pointer, Layout layout) {
      problem.layouts[role] = std::move(layout);
      pointers[role] = pointer;
    };
    // The program puts positions before heads.
    auto addSequence = [&](Role role, const Shape &dims, const program::Strided &tensor) {
      const Shape &by = tensor.strides;
      add(role, arena + tensor.offset, makeLayout(dims, {by[0], by[2], by[1], by[3]}));
    };

    int64_t heads = attention.heads;
    int64_t queries = attention.queries;
    Shape queryDims{attention.batch, heads, queries, attention.width};
    Shape keyDims{attention.batch, attention.keyHeads, attention.keys, attention.width};
    addSequence(Q, queryDims, attention.q);
    addSequence(K, keyDims, attention.k);
    addSequence(V, keyDims, attention.v);
    addSequence(O, queryDims, attention.output);
    add(Statistics, arena + attention.statistics,
        {{attention.batch, heads, queries, 1}, {heads * queries, queries, 1, 1}});
    if (attention.bias)
      add(Bias, arena + attention.bias->offset, biasLayout(attention));
    if (attention.dropout > 0) {
      // The key is new for every op and step, so the generator always starts from its beginning.
      Layout scalar{{1, 1, 1, 1}, {1, 1, 1, 1}};
      add(Seed, arena + attention.dropoutKeys, scalar);
      add(SeedOffset, zero, scalar);
    }
    if (attention.gradient) {
      addSequence(DO, queryDims, attention.gradient->output);
      addSequence(DQ, queryDims, attention.queryGradient());
      addSequence(DK, keyDims, attention.keyGradient());
      addSequence(DV, keyDims, attention.valueGradient());
    }
  }

  Problem problem;
  std::unordered_map<int64_t, void *> pointers;
};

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
    result.set_attn_scale(problem.scale).set_causal_mask(problem.causal);
    if (problem.layouts.contains(Bias))
      result.set_bias(input(Bias));
    if (problem.layouts.contains(Seed))
      result.set_dropout(problem.dropout, input(Seed), input(SeedOffset));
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
    if (problem.type == DType::BF16)
      return fe::DataType_t::BFLOAT16;
    if (problem.type == DType::F16)
      return fe::DataType_t::HALF;
    throw RunError(text("cuDNN has no attention in ", program::name(problem.type)));
  }

  Graph &graph;
  const Problem &problem;
};

} // namespace

template <>
struct Attentions::Library {
  explicit Library(cudaStream_t stream) : handle(openCudnn(stream)) {}

  Graph &planFor(const Problem &problem) {
    auto [entry, isNew] = plans.try_emplace(problem);
    Graph &graph = entry->second;
    if (isNew) {
      GraphWriter(graph, problem).write();
      check(graph.build(handle.get(), {fe::HeurMode_t::A}),
            text("planning attention for queries of ", formatShape(problem.layouts.at(Q).dims)));
    }
    return graph;
  }

  CudnnHandle handle;
  DeviceMemory zero = allocateOnDevice(sizeof(int64_t), "dropout's counter");
  std::map<Problem, Graph> plans;
};

template <>
void Attentions::enqueue(const Attention &attention) {
  if (!library)
    library = std::make_shared<Library>(stream);
  // The forward pass is split too, so that both draw the same dropout mask.
  for (const Attention &piece : program::splitAttention(attention)) {
    Call call(piece, arena, library->zero.get());
    for (auto [role, pointer] : call.pointers)
      if (role != Seed)
        checkAlignment(pointer);
    Graph &plan = library->planFor(call.problem);
    int64_t workspaceBytes = 0;
    check(plan.get_workspace_size(workspaceBytes), "sizing attention's workspace");
    check(plan.execute(library->handle.get(), call.pointers, workspace.reserve(workspaceBytes)),
          "running attention");
  }
}

} // namespace acc::runtime::cuda
