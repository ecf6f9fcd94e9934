#include "CudnnCalls.h"

#include "Cudnn.h"
#include "Timing.h"
#include "device/ConvolutionStrides.h"

#include <map>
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

/// The heuristics order the algorithms well enough that later ones seldom win.
constexpr int mostTimed = 8;

/// All that a plan depends on.
std::string problemOf(const Convolution &op, int64_t workspaceBytes) {
  std::string name =
      text("workspace=", workspaceBytes, " convolution part=", static_cast<int>(op.computed), ' ',
           program::name(op.operandType));
  for (const Shape &list :
       {op.inputShape, op.filterShape, op.outputShape, op.strides, op.dilations, op.padding,
        stridesOf(op, ConvolutionPart::Input), stridesOf(op, ConvolutionPart::Filter),
        stridesOf(op, ConvolutionPart::Output)})
    name += ' ' + formatShape(list);
  return name;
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
  fe::DataType_t narrow =
      op.operandType == DType::F16 ? fe::DataType_t::HALF : fe::DataType_t::BFLOAT16;
  graph.set_io_data_type(op.operandType == DType::F32 ? fe::DataType_t::FLOAT : narrow)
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

/// The algorithms that keep our promises, and the one of them that is used.
class Plan {
public:
  Plan(const Convolution &op, int64_t workspaceBytes, cudnnHandle_t handle) : handle(handle) {
    using Note = fe::NumericalNote_t;
    std::vector<Note> unwanted{Note::NONDETERMINISTIC, Note::DOWN_CONVERT_INPUTS,
                               Note::REDUCED_PRECISION_REDUCTION};
    if (op.operandType == DType::F32)
      unwanted.push_back(Note::TENSOR_CORE); // They would round the operands to TF32.

    std::string subject = text("a convolution of ", formatShape(op.inputShape), " with ",
                               formatShape(op.filterShape));
    writeGraph(graph, withHeight(op));
    declineUnless(graph.validate(), subject);
    declineUnless(graph.build_operation_graph(handle), subject);
    declineUnless(graph.create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK}),
                  subject);
    graph.deselect_numeric_notes(unwanted).deselect_workspace_greater_than(workspaceBytes);
    declineUnless(graph.check_support(), subject);
    while (!build(algorithm))
      if (++algorithm == graph.get_execution_plan_count())
        throw Declined(
            text("cuDNN ", cudnnVersion(), " has no deterministic algorithm for ", subject));
  }

  /// Moves on from the first algorithm that works, if a later one is faster. Building one can take
  /// long, so that waits until it is timed or chosen.
  void tune(const Convolution &op, const CallMemory &memory, Choices &choices,
            cudaStream_t stream) {
    if (std::exchange(isTuned, true))
      return;
    std::vector<std::string> names;
    for (int64_t index = algorithm; index < graph.get_execution_plan_count(); ++index)
      check(graph.get_plan_name_at_index(index, names.emplace_back()), "naming an algorithm");

    int timed = 0;
    size_t chosen = choices.choose(
        text("cuDNN ", cudnnGetVersion()), problemOf(op, memory.workspaceBytes), names,
        [&](size_t candidate) -> std::optional<double> {
          int64_t index = algorithm + static_cast<int64_t>(candidate);
          if (timed == mostTimed || !build(index))
            return std::nullopt;
          ++timed;
          return secondsToRun(stream, [&] { return execute(index, op, memory).is_good(); });
        });
    // A rank on another kind of GPU may be unable to follow the choice.
    if (int64_t index = algorithm + static_cast<int64_t>(chosen); build(index))
      algorithm = index;
  }

  void enqueue(const Convolution &op, const CallMemory &memory) const {
    check(execute(algorithm, op, memory), "convolving");
  }

private:
  /// False also for an algorithm that was ruled out, or that wants more workspace.
  bool build(int64_t index) { return graph.build_plan_at_index(index).is_good(); }

  fe::error_t execute(int64_t index, const Convolution &op, const CallMemory &memory) const {
    std::unordered_map<int64_t, void *> pointers{{Input, memory.arena + op.input},
                                                 {Filter, memory.arena + op.filter},
                                                 {Output, memory.arena + op.output}};
    return graph.execute_plan_at_index(handle, pointers, memory.workspace, index);
  }

  cudnnHandle_t handle;
  Graph graph;
  int64_t algorithm = 0;
  bool isTuned = false;
};

} // namespace

template <>
struct Convolutions::Library {
  explicit Library(cudaStream_t stream) : handle(openCudnn(stream)) {}

  Plan &planFor(const Convolution &op, int64_t workspaceBytes) {
    DType type = op.operandType;
    if (op.resultType != type || (type != DType::F32 && type != DType::F16 && type != DType::BF16))
      throw Declined("cuDNN needs a convolution's tensors all in float32, float16 or bfloat16");
    for (program::Address tensor : {op.input, op.filter, op.output})
      requireAlignment(tensor.offset);
    return plans.try_emplace(problemOf(op, workspaceBytes), op, workspaceBytes, handle.get())
        .first->second;
  }

  CudnnHandle handle;
  std::map<std::string, Plan> plans;
};

template <>
void Convolutions::plan(const Convolution &op, int64_t workspaceBytes) {
  if (!op.hasNoTerms())
    library().planFor(op, workspaceBytes);
}

template <>
void Convolutions::tune(const Convolution &op, const CallMemory &memory, Choices &choices) {
  if (!op.hasNoTerms())
    library().planFor(op, memory.workspaceBytes).tune(op, memory, choices, stream);
}

template <>
void Convolutions::enqueue(const Convolution &op, const CallMemory &memory) {
  if (!op.hasNoTerms())
    return library().planFor(op, memory.workspaceBytes).enqueue(op, memory);
  int64_t bytes = program::elementCount(op.resultShape()) * program::byteSize(op.resultType);
  check(cudaMemsetAsync(memory.arena + op.resultAddress(), 0, bytes, stream), "convolving");
}

} // namespace acc::runtime::cuda
