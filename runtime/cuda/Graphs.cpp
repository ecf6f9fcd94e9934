#include "Graphs.h"

#include "Range.h"
#include "acc/Program/Isolation.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

namespace acc::runtime::cuda {
namespace {

using Graph = Owned<cudaGraph_t, cudaGraphDestroy>;

/// An error names the instruction's source.
void blaming(const program::Instruction &instruction, const auto &work) {
  try {
    Range range(instruction.source);
    work();
  } catch (const RunError &error) {
    if (instruction.source.empty())
      throw;
    throw RunError(text(instruction.source, ": ", error.what()));
  }
}

} // namespace

void Graphs::add(const program::Function &function, const program::Function &unbound) {
  auto [entry, isNew] = kernels.try_emplace(&unbound, unbound.kernels, arena, stream);
  if (isNew)
    warmUp(unbound);
  currentKernels = &entry->second;
  capture(function);
}

void Graphs::enqueue(const program::Function &function) const {
  check(cudaGraphLaunch(graphs.at(&function).graph.get(), stream), "starting a step");
}

void Graphs::enqueueTimed(const program::Function &function, Timeline &chosen) {
  currentKernels = graphs.at(&function).kernels;
  timeline = &chosen;
  issue(function, cudaEventRecordDefault);
  timeline = nullptr;
  chosen.markEnd();
}

// The libraries plan, allocate and connect on first use, which a capture forbids. They can run on
// any values, so each call runs in isolation, and one at a time. Generated kernels need not run.
void Graphs::warmUp(const program::Function &function) {
  constexpr std::string_view activity = "warming up the libraries";
  int64_t bytes = program::isolationBytes(function, collectives.mesh());
  check(cudaMemsetAsync(arena, 0, bytes, stream), activity);
  program::forEachInstruction(function.instructions, [&](program::Instruction call) {
    if (!program::callsLibrary(call))
      return;
    program::isolate(call, collectives.mesh());
    blaming(call, [&] {
      libraries.tune(call, arena, choices);
      libraries.enqueue(call, arena);
    });
  });
  warmUpCollectives(function.instructions);
  check(cudaMemsetAsync(arena, 0, bytes, stream), activity);
  check(cudaStreamSynchronize(stream), activity);
}

void Graphs::warmUpCollectives(std::span<const program::Instruction> instructions) {
  for (const program::Instruction &instruction : instructions) {
    if (const auto *repeat = std::get_if<program::Repeat>(&instruction.action)) {
      warmUpCollectives(repeat->body);
    } else if (std::holds_alternative<program::Collective>(instruction.action)) {
      program::Instruction call = instruction;
      program::isolate(call, collectives.mesh());
      blaming(call, [&] {
        collectives.enqueueAndAwait(std::get<program::Collective>(call.action), arena);
      });
    }
  }
}

void Graphs::capture(const program::Function &function) {
  constexpr std::string_view activity = "capturing the step";
  hostCopies.prepare(function.instructions);
  // Thread-local, so that NCCL's own threads stay free to call CUDA.
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), activity);
  cudaGraph_t captured = nullptr;
  try {
    issue(function, cudaEventRecordExternal);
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
  graphs[&function].graph.reset(executable);
  graphs[&function].kernels = currentKernels;
}

void Graphs::issue(const program::Function &function, unsigned eventFlags) {
  std::span rest(function.instructions);
  if (function.early) {
    issue(rest.first(function.early->instructions));
    check(cudaEventRecordWithFlags(early.get(), stream, eventFlags), "marking early results");
    rest = rest.subspan(function.early->instructions);
  }
  issue(rest);
}

void Graphs::issue(std::span<const program::Instruction> instructions) {
  for (const program::Instruction &instruction : instructions)
    blaming(instruction, [&] {
      cudaStream_t lane = laneOf(instruction);
      if (timeline && !std::holds_alternative<program::Repeat>(instruction.action))
        timeline->time(instruction, lane, [&] { issue(instruction); });
      else
        issue(instruction);
    });
}

void Graphs::issue(const program::Instruction &instruction) {
  const auto &action = instruction.action;
  if (const auto *launch = std::get_if<program::Launch>(&action)) {
    currentKernels->enqueue(*launch);
  } else if (const auto *copy = std::get_if<program::Copy>(&action)) {
    check(cudaMemcpyAsync(arena + copy->to + turn * copy->toStride,
                          arena + copy->from + turn * copy->fromStride, copy->bytes,
                          cudaMemcpyDeviceToDevice, stream),
          "copying");
  } else if (const auto *repeat = std::get_if<program::Repeat>(&action)) {
    int64_t outerTurn = turn;
    for (turn = 0; turn < repeat->count; ++turn)
      issue(repeat->body);
    turn = outerTurn;
  } else if (const auto *collective = std::get_if<program::Collective>(&action)) {
    collectives.enqueue(*collective, arena);
  } else if (const auto *hostCopy = std::get_if<program::HostCopy>(&action)) {
    hostCopies.enqueue(*hostCopy);
  } else if (const auto *await = std::get_if<program::Await>(&action)) {
    await->ofHostCopy ? hostCopies.enqueue(*await) : collectives.enqueue(*await);
  } else {
    libraries.enqueue(instruction, arena);
  }
}

cudaStream_t Graphs::laneOf(const program::Instruction &instruction) {
  if (const auto *copy = std::get_if<program::HostCopy>(&instruction.action))
    return hostCopies.catchUp(*copy);
  const auto *collective = std::get_if<program::Collective>(&instruction.action);
  return collective ? collectives.catchUp(*collective) : stream;
}

} // namespace acc::runtime::cuda
