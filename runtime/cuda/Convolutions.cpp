#include "Convolutions.h"

#include "ConvolutionStrides.h"
#include "Cudnn.h"

#include <map>
#include <tuple>
#include <unordered_map>

namespace acc::runtime::cuda {
namespace {

using program::Convolution;
using program::ConvolutionPart;
using program::DType;
using program::Shape;
using Graph = fe::graph::Graph;
using Tensor = std::shared_ptr<fe::graph::Tensor_attributes>;

/// The numbers by which a plan knows its tensors, in the order of ConvolutionPart.
enum Role : int64_t { Input = 1, Filter, Output };

/// The workspace lies outside the compiler's memory plan, so a faster algorithm may not take more.
constexpr int64_t mostWorkspaceBytes = 1 << 30;

/// All that a plan depends on.
auto problemOf(const Convolution &op) {
  return std::tuple(op.computed, op.operandType, op.inputShape, op.filterShape, op.outputShape,
                    op.strides, op.dilations, op.padding, op.channelsLast);
}

/// cuDNN wants two or three dimensions of space, so a line becomes an image of one row.
Convolution withHeight(Convolution op) {
  if (op.strides.size() > 1)
    return op;
  for (Shape *shape : {&op.inputShape, &op.filterShape, &op.outputShape})
    shape->insert(shape->begin() + 2, 1);
  op.strides.insert(op.strides.begin(), 1);
  op.dilations.insert(op.dilations.begin(), 1);
  op.padding.insert(op.padding.begin(), 0);
  return op;
}

/// cuDNN infers the count of groups from the channels of the input and of the filter.
void writeGraph(Graph &graph, const Convolution &op) {
  graph
      .set_io_data_type(op.operandType == DType::F32 ? fe::DataType_t::FLOAT
                                                     : fe::DataType_t::BFLOAT16)
      .set_intermediate_data_type(fe::DataType_t::FLOAT)
      .set_compute_data_type(fe::DataType_t::FLOAT);
  auto describe = [&](fe::graph::Tensor_attributes &tensor, Role role, const Shape &shape) {
    return tensor.set_uid(role).set_dim(shape).set_stride(
        stridesOf(op, static_cast<ConvolutionPart>(role - Input)));
  };
  auto operand = [&](Role role, const Shape &shape) {
    fe::graph::Tensor_attributes tensor;
    return graph.tensor(describe(tensor, role, shape));
  };
  auto result = [&](const Tensor &tensor, Role role, const Shape &shape) {
    describe(tensor->set_output(true), role, shape);
  };
  auto window = [&](auto attributes) {
    attributes.set_padding(op.padding).set_stride(op.strides).set_dilation(op.dilations);
    return attributes;
  };

  switch (op.computed) {
  case ConvolutionPart::Input:
    return result(graph.conv_dgrad(operand(Output, op.outputShape), operand(Filter, op.filterShape),
                                   window(fe::graph::Conv_dgrad_attributes())),
                  Input, op.inputShape);
  case ConvolutionPart::Filter:
    return result(graph.conv_wgrad(operand(Output, op.outputShape), operand(Input, op.inputShape),
                                   window(fe::graph::Conv_wgrad_attributes())),
                  Filter, op.filterShape);
  case ConvolutionPart::Output:
    return result(graph.conv_fprop(operand(Input, op.inputShape), operand(Filter, op.filterShape),
                                   window(fe::graph::Conv_fprop_attributes())),
                  Output, op.outputShape);
  }
}

/// Takes the first algorithm that the heuristics offer among those that keep our promises. None is
/// timed, so every rank and every run on one kind of GPU makes the same choice.
void buildPlan(Graph &graph, const Convolution &op, cudnnHandle_t handle) {
  using Note = fe::NumericalNote_t;
  std::vector<Note> unwanted{Note::NONDETERMINISTIC, Note::DOWN_CONVERT_INPUTS,
                             Note::REDUCED_PRECISION_REDUCTION};
  if (op.operandType == DType::F32)
    unwanted.push_back(Note::TENSOR_CORE); // They would round the operands to TF32.

  std::string activity = text("planning a convolution of ", formatShape(op.inputShape), " with ",
                              formatShape(op.filterShape));
  writeGraph(graph, withHeight(op));
  check(graph.validate(), activity);
  check(graph.build_operation_graph(handle), activity);
  check(graph.create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK}), activity);
  graph.deselect_numeric_notes(unwanted).deselect_workspace_greater_than(mostWorkspaceBytes);
  check(graph.check_support(), activity);
  check(graph.build_plans(), activity);
}

} // namespace

struct Convolutions::Library {
  explicit Library(cudaStream_t stream) : handle(openCudnn(stream)) {}

  Graph &planFor(const Convolution &op) {
    auto [entry, isNew] = plans.try_emplace(problemOf(op));
    if (isNew)
      buildPlan(entry->second, op, handle.get());
    return entry->second;
  }

  CudnnHandle handle;
  std::map<decltype(problemOf({})), Graph> plans;
};

Convolutions::Convolutions(std::byte *arena, Workspace &workspace, cudaStream_t stream)
    : arena(arena), workspace(workspace), stream(stream) {}

Convolutions::~Convolutions() = default;

void Convolutions::enqueue(const Convolution &convolution) {
  DType type = convolution.operandType;
  if (convolution.resultType != type || (type != DType::F32 && type != DType::BF16))
    throw RunError("a convolution's tensors must be all float32 or all bfloat16");
  if (convolution.hasNoTerms()) {
    int64_t bytes = program::elementCount(convolution.resultShape()) * program::byteSize(type);
    check(cudaMemsetAsync(arena + convolution.resultOffset(), 0, bytes, stream), "convolving");
    return;
  }

  if (!library)
    library = std::make_unique<Library>(stream);
  std::unordered_map<int64_t, void *> pointers{{Input, arena + convolution.input},
                                               {Filter, arena + convolution.filter},
                                               {Output, arena + convolution.output}};
  for (auto [role, pointer] : pointers)
    checkAlignment(pointer);
  Graph &plan = library->planFor(convolution);
  int64_t workspaceBytes = 0;
  check(plan.get_workspace_size(workspaceBytes), "sizing a convolution's workspace");
  check(plan.execute(library->handle.get(), pointers, workspace.reserve(workspaceBytes)),
        "convolving");
}

} // namespace acc::runtime::cuda
