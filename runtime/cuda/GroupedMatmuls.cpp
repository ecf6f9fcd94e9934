#include "CudnnCalls.h"

#include "Cudnn.h"

#include <map>
#include <unordered_map>

namespace acc::runtime::cuda {
namespace {

using program::DType;
using program::GroupedMatmul;
using program::Shape;

/// The numbers by which a plan knows its tensors.
enum Role : int64_t { Lhs = 1, Rhs, Starts, Result };

fe::DataType_t typeOf(DType type) {
  return type == DType::BF16  ? fe::DataType_t::BFLOAT16
         : type == DType::F16 ? fe::DataType_t::HALF
         : type == DType::I32 ? fe::DataType_t::INT32
                              : fe::DataType_t::FLOAT;
}

void describe(fe::graph::Tensor_attributes &tensor, Role role, DType type, Shape dims,
              bool transposed = false) {
  Shape strides = transposed ? Shape{dims[1] * dims[2], 1, dims[1]} : program::denseStrides(dims);
  tensor.set_uid(role).set_dim(dims).set_stride(strides).set_data_type(typeOf(type));
}

void writeGraph(fe::graph::Graph &graph, const GroupedMatmul &op) {
  graph.set_intermediate_data_type(fe::DataType_t::FLOAT)
      .set_compute_data_type(fe::DataType_t::FLOAT);
  auto input = [&](auto &&...description) {
    fe::graph::Tensor_attributes tensor;
    describe(tensor, description...);
    return graph.tensor(tensor);
  };
  auto lhs = input(Lhs, op.operandType, Shape{1, op.rows, op.k});
  auto starts = input(Starts, DType::I32, Shape{op.groups, 1, 1});
  if (op.sumsRows) {
    // cuDNN writes each matrix by columns, so it gets the factors the other way round.
    auto rhs = input(Rhs, op.operandType, Shape{1, op.rows, op.n});
    auto sums = graph.moe_grouped_matmul_bwd(lhs, rhs, starts, {});
    describe(sums->set_output(true), Result, op.resultType, {op.groups, op.n, op.k}, true);
    return;
  }
  auto rhs = input(Rhs, op.operandType, Shape{op.groups, op.k, op.n}, op.transposed);
  auto products = graph.moe_grouped_matmul(lhs, rhs, starts, nullptr, nullptr, {});
  describe(products->set_output(true), Result, op.resultType, {1, op.rows, op.n});
}

} // namespace

template <>
struct GroupedMatmuls::Library {
  explicit Library(cudaStream_t stream) : handle(openCudnn(stream)) {}

  fe::graph::Graph &planFor(const GroupedMatmul &op, int64_t workspaceBytes) {
    std::string subject = text(op.sumsRows ? "the gradient of " : "", op.groups,
                               " grouped products of ", formatShape(Shape{op.rows, op.k, op.n}));
    for (program::Address tensor : {op.lhs, op.rhs, op.result})
      requireAlignment(tensor.offset);
    std::unique_ptr<fe::graph::Graph> &plan =
        plans[{subject, op.operandType, op.resultType, op.transposed}];
    if (!plan) {
      auto graph = std::make_unique<fe::graph::Graph>();
      writeGraph(*graph, op);
      declineUnless(graph->build(handle.get(), {fe::HeurMode_t::A}), subject);
      plan = std::move(graph);
    }
    int64_t needed = 0;
    declineUnless(plan->get_workspace_size(needed), subject);
    if (needed > workspaceBytes)
      throw Declined(text("cuDNN ", cudnnVersion(), " wants a workspace of ", formatBytes(needed),
                          " for ", subject, ", where ", formatBytes(workspaceBytes),
                          " is planned"));
    return *plan;
  }

  CudnnHandle handle;
  /// Null where cuDNN has declined.
  std::map<std::tuple<std::string, DType, DType, bool>, std::unique_ptr<fe::graph::Graph>> plans;
};

template <>
void GroupedMatmuls::plan(const GroupedMatmul &op, int64_t workspaceBytes) {
  library().planFor(op, workspaceBytes);
}

template <>
void GroupedMatmuls::enqueue(const GroupedMatmul &op, const CallMemory &memory) {
  std::unordered_map<int64_t, void *> pointers{{Lhs, memory.arena + op.lhs},
                                               {Rhs, memory.arena + op.rhs},
                                               {Starts, memory.arena + op.starts},
                                               {Result, memory.arena + op.result}};
  check(library()
            .planFor(op, memory.workspaceBytes)
            .execute(library().handle.get(), pointers, memory.workspace),
        "running a grouped product");
}

} // namespace acc::runtime::cuda
