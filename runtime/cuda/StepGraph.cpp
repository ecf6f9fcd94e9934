#include "StepGraph.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

namespace acc::runtime::cuda {
namespace {

using Graph = Owned<cudaGraph_t, cudaGraphDestroy>;

} // namespace

StepGraph::StepGraph(const program::Program &program, std::byte *arena, Collectives &collectives,
                     cudaStream_t stream)
    : arena(arena), stream(stream), collectives(collectives),
      kernels(program.kernels, arena, stream), matmuls(arena, workspace, stream),
      attentions(arena, workspace, stream) {
  warmUp(program);
  capture(program);
}

void StepGraph::enqueue() const { check(cudaGraphLaunch(graph.get(), stream), "starting a step"); }

// The libraries plan, allocate and connect on first use, which a capture forbids. They can run on
// any values. Generated kernels cannot, since they index by what they read, and they need not.
void StepGraph::warmUp(const program::Program &program) {
  constexpr std::string_view activity = "warming up the libraries";
  issue(program.train, Pass::WarmUp);
  check(cudaMemsetAsync(arena, 0, program.arenaBytes, stream), activity);
  check(cudaStreamSynchronize(stream), activity);
}

void StepGraph::capture(const program::Program &program) {
  constexpr std::string_view activity = "capturing the step";
  // Thread-local, so that NCCL's own threads stay free to call CUDA.
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), activity);
  cudaGraph_t captured = nullptr;
  try {
    issue(program.train, Pass::Capture);
  } catch (...) {
    // NCCL cannot shut down while a graph holds its work.
    if (cudaStreamEndCapture(stream, &captured) == cudaSuccess)
      Graph discarded(captured);
    throw;
  }
  check(cudaStreamEndCapture(stream, &captured), activity);
  Graph description(captured);

  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiate(&executable, captured, cudaGraphInstantiateFlagUseNodePriority),
        activity);
  graph.reset(executable);
}

void StepGraph::issue(std::span<const program::Instruction> instructions, Pass pass) {
  for (const program::Instruction &instruction : instructions) {
    try {
      std::visit([&](const auto &action) { issue(action, pass); }, instruction.action);
    } catch (const RunError &error) {
      if (instruction.source.empty())
        throw;
      throw RunError(text(instruction.source, ": ", error.what()));
    }
  }
}

void StepGraph::issue(const program::Launch &launch, Pass pass) {
  if (pass == Pass::Capture)
    kernels.enqueue(launch);
}

void StepGraph::issue(const program::Copy &copy, Pass pass) {
  if (pass == Pass::Capture)
    check(cudaMemcpyAsync(arena + copy.to, arena + copy.from, copy.bytes, cudaMemcpyDeviceToDevice,
                          stream),
          "copying");
}

void StepGraph::issue(const program::Repeat &repeat, Pass pass) {
  for (int64_t turn = 0; turn < (pass == Pass::Capture ? repeat.count : 1); ++turn)
    issue(repeat.body, pass);
}

} // namespace acc::runtime::cuda
