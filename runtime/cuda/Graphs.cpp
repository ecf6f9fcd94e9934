#include "Graphs.h"

#include "Range.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

namespace acc::runtime::cuda {
namespace {

using Graph = Owned<cudaGraph_t, cudaGraphDestroy>;

bool isTransfer(const program::Instruction &instruction) {
  const auto *collective = std::get_if<program::Collective>(&instruction.action);
  return collective && (collective->kind == program::CollectiveKind::Send ||
                        collective->kind == program::CollectiveKind::Receive);
}

} // namespace

Graphs::Graphs(const Functions &functions, std::byte *arena, Collectives &collectives,
               HostCopies &hostCopies, Choices &choices, cudaStream_t stream)
    : arena(arena), stream(stream), collectives(collectives), hostCopies(hostCopies),
      matmuls(arena, workspace, choices, stream), convolutions(arena, workspace, choices, stream),
      attentions(arena, workspace, choices, stream) {
  // All are warmed up before any is captured, since a warm-up may move the workspace.
  warmUp(functions);
  for (const program::Function *function : functions)
    capture(*function);
}

void Graphs::add(const program::Function &function, const program::Function &rehearsal) {
  if (!kernels.contains(&rehearsal)) {
    std::byte *before = workspace.reserve(0);
    issue(rehearsal.instructions, Pass::WarmUp);
    check(cudaStreamSynchronize(stream), "warming up the libraries");
    if (workspace.reserve(0) != before)
      for (const auto &earlier : graphs)
        capture(*earlier.first);
  }
  rehearsals[&function] = &rehearsal;
  capture(function);
}

void Graphs::remove(const program::Function &function) {
  graphs.erase(&function);
  rehearsals.erase(&function);
}

void Graphs::enqueue(const program::Function &function) const {
  check(cudaGraphLaunch(graphs.at(&function).get(), stream), "starting a step");
}

void Graphs::enqueueTimed(const program::Function &function, Timeline &chosen) {
  currentKernels = &kernels.at(&function);
  timeline = &chosen;
  issue(function.instructions, Pass::Whole);
  timeline = nullptr;
  chosen.markEnd();
}

// The libraries plan, allocate and connect on first use, which a capture forbids. They can run on
// any values. Generated kernels cannot, since they index by what they read, and they need not.
void Graphs::warmUp(const Functions &functions) {
  constexpr std::string_view activity = "warming up the libraries";
  for (const program::Function *function : functions)
    issue(function->instructions, Pass::WarmUp);
  check(cudaMemsetAsync(arena, 0, arenaBytes(functions), stream), activity);
  check(cudaStreamSynchronize(stream), activity);
}

void Graphs::capture(const program::Function &function) {
  constexpr std::string_view activity = "capturing the step";
  const program::Function *owner =
      rehearsals.contains(&function) ? rehearsals[&function] : &function;
  currentKernels = &kernels.try_emplace(owner, owner->kernels, arena, stream).first->second;
  hostCopies.prepare(function.instructions);
  // Thread-local, so that NCCL's own threads stay free to call CUDA.
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), activity);
  cudaGraph_t captured = nullptr;
  try {
    issue(function.instructions, Pass::Whole);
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
  graphs[&function].reset(executable);
}

void Graphs::issue(std::span<const program::Instruction> instructions, Pass pass) {
  for (const program::Instruction &instruction : instructions) {
    auto issueAction = [&] {
      std::visit([&](const auto &action) { issue(action, pass); }, instruction.action);
    };
    try {
      Range range(instruction.source);
      cudaStream_t lane = laneOf(instruction);
      if (timeline && !std::holds_alternative<program::Repeat>(instruction.action))
        timeline->time(instruction, lane, issueAction);
      else
        issueAction();
    } catch (const RunError &error) {
      if (instruction.source.empty())
        throw;
      throw RunError(text(instruction.source, ": ", error.what()));
    }
  }
}

cudaStream_t Graphs::laneOf(const program::Instruction &instruction) {
  if (const auto *copy = std::get_if<program::HostCopy>(&instruction.action))
    return hostCopies.catchUp(*copy);
  bool communicates = std::holds_alternative<program::Collective>(instruction.action);
  return communicates ? collectives.catchUp() : stream;
}

void Graphs::issue(const program::HostCopy &copy, Pass pass) {
  if (pass == Pass::Whole)
    hostCopies.enqueue(copy);
}

void Graphs::issue(const program::Await &await, Pass pass) {
  if (!await.ofHostCopy)
    collectives.enqueue(await);
  else if (pass == Pass::Whole)
    hostCopies.enqueue(await);
}

void Graphs::issue(const program::Launch &launch, Pass pass) {
  if (pass == Pass::Whole)
    currentKernels->enqueue(launch);
}

void Graphs::issue(const program::Copy &copy, Pass pass) {
  if (pass == Pass::Whole)
    check(cudaMemcpyAsync(arena + copy.to, arena + copy.from, copy.bytes, cudaMemcpyDeviceToDevice,
                          stream),
          "copying");
}

void Graphs::issue(const program::Repeat &repeat, Pass pass) {
  // Other stages repeat other stretches, so only all turns together match their transfers.
  bool runsAll = pass == Pass::Whole || std::ranges::any_of(repeat.body, isTransfer);
  for (int64_t turn = 0; turn < (runsAll ? repeat.count : 1); ++turn)
    issue(repeat.body, pass);
}

} // namespace acc::runtime::cuda
