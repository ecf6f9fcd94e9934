#include "CudnnCalls.h"

#include "ConvolutionStrides.h"
#include "Cudnn.h"
#include "Timing.h"
#include "acc/Program/Workspaces.h"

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

/// The plan allows for this much, so a faster algorithm may not take more.
constexpr int64_t mostWorkspaceBytes = program::convolutionWorkspaceBytes;

/// The heuristics order the algorithms well enough that later ones seldom win.
constexpr int mostTimed = 8;

/// All that a plan depends on.
std::string problemOf(const Convolution &op) {
  std::string name =
      text("cuDNN ", cudnnGetVersion(), " workspace=", mostWorkspaceBytes,
           " convolution part=", static_cast<int>(op.computed), ' ', program::name(op.operandType));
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

int64_t freeDeviceBytes() {
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "planning a convolution");
  return static_cast<int64_t>(free);
}

using Pointers = std::unordered_map<int64_t, void *>;

/// The algorithms that keep our promises, and the one of them that is used.
class Plan {
public:
  Plan(const Convolution &op, cudnnHandle_t handle)
      : activity(text("planning a convolution of ", formatShape(op.inputShape), " with ",
                      formatShape(op.filterShape))),
        handle(handle) {
    using Note = fe::NumericalNote_t;
    std::vector<Note> unwanted{Note::NONDETERMINISTIC, Note::DOWN_CONVERT_INPUTS,
                               Note::REDUCED_PRECISION_REDUCTION};
    if (op.operandType == DType::F32)
      unwanted.push_back(Note::TENSOR_CORE); // They would round the operands to TF32.

    writeGraph(graph, withHeight(op));
    check(graph.validate(), activity);
    check(graph.build_operation_graph(handle), activity);
    check(graph.create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK}), activity);
    graph.deselect_numeric_notes(unwanted).deselect_workspace_greater_than(mostWorkspaceBytes);
    check(graph.check_support(), activity);
    while (!build(algorithm))
      if (++algorithm == graph.get_execution_plan_count())
        throw RunError("cuDNN found no deterministic algorithm while " + activity);
  }

  /// Moves on from the first algorithm that works, if a later one is faster. Building one can take
  /// long, so that waits until it is timed or chosen.
  void choose(const std::string &problem, Choices &choices, Pointers &pointers,
              cudaStream_t stream) {
    std::vector<std::string> names;
    for (int64_t index = algorithm; index < graph.get_execution_plan_count(); ++index)
      check(graph.get_plan_name_at_index(index, names.emplace_back()), activity);

    Workspace trial; // The losers' needs should not outlast the trial.
    int timed = 0;
    int64_t freeBytes = freeDeviceBytes();
    size_t chosen = choices.choose(problem, names, [&](size_t candidate) -> std::optional<double> {
      int64_t index = algorithm + static_cast<int64_t>(candidate);
      if (timed == mostTimed || !build(index) || workspaceBytes(index) > freeBytes / 2)
        return std::nullopt;
      ++timed;
      return secondsToRun(stream, [&] { return execute(index, pointers, trial).is_good(); });
    });
    // A rank on another kind of GPU may be unable to follow the choice.
    if (int64_t index = algorithm + static_cast<int64_t>(chosen); build(index))
      algorithm = index;
  }

  void enqueue(Pointers &pointers, Workspace &workspace) const {
    check(execute(algorithm, pointers, workspace), "convolving");
  }

private:
  /// False also for an algorithm that was ruled out.
  bool build(int64_t index) { return graph.build_plan_at_index(index).is_good(); }

  int64_t workspaceBytes(int64_t index) const {
    int64_t bytes = 0;
    check(graph.get_workspace_size_plan_at_index(index, bytes), activity);
    return bytes;
  }

  fe::error_t execute(int64_t index, Pointers &pointers, Workspace &workspace) const {
    return graph.execute_plan_at_index(handle, pointers, workspace.reserve(workspaceBytes(index)),
                                       index);
  }

  std::string activity;
  cudnnHandle_t handle;
  Graph graph;
  int64_t algorithm = 0;
};

} // namespace

template <>
struct Convolutions::Library {
  explicit Library(cudaStream_t stream) : handle(openCudnn(stream)) {}

  CudnnHandle handle;
  std::map<std::string, Plan> plans;
};

template <>
void Convolutions::enqueue(const Convolution &convolution) {
  DType type = convolution.operandType;
  if (convolution.resultType != type ||
      (type != DType::F32 && type != DType::F16 && type != DType::BF16))
    throw RunError("a convolution's tensors must be all float32, all float16 or all bfloat16");
  if (convolution.hasNoTerms()) {
    int64_t bytes = program::elementCount(convolution.resultShape()) * program::byteSize(type);
    check(cudaMemsetAsync(arena + convolution.resultOffset(), 0, bytes, stream), "convolving");
    return;
  }

  if (!library)
    library = std::make_shared<Library>(stream);
  Pointers pointers{{Input, arena + convolution.input},
                    {Filter, arena + convolution.filter},
                    {Output, arena + convolution.output}};
  for (auto [role, pointer] : pointers)
    checkAlignment(pointer);
  std::string problem = problemOf(convolution);
  auto [plan, isNew] = library->plans.try_emplace(problem, convolution, library->handle.get());
  if (isNew)
    plan->second.choose(problem, choices, pointers, stream);
  plan->second.enqueue(pointers, workspace);
}

} // namespace acc::runtime::cuda
