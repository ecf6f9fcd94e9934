// Running instructions. The calling thread and its team compute, one more thread communicates,
// another sends and receives for a pipeline, and another copies offloaded state.
#pragma once

#include "cpu/Collectives.h"
#include "cpu/Convolutions.h"
#include "device/HostMemory.h"
#include "device/Pages.h"
#include "device/Worker.h"
#include "observe/Profile.h"

namespace acc::runtime::cpu {

class Executor {
public:
  Executor(std::span<const program::MeshAxis> mesh, std::byte *arena, const Placement &placement,
           Store *store, const std::string &offloadFolder = "");

  /// The arena, and the offloaded state beyond it.
  HostMemory &memory() { return host; }

  /// Chooses what the calls run.
  void select(const program::Function &function);
  void forget(const program::Function &function) { code.erase(&function); }
  /// `onEarly` is called once any early results are in place.
  void call(const std::function<void()> &onEarly);
  TimedCall callTimed(const std::function<void()> &onEarly);

private:
  void run(std::span<const program::Instruction> instructions);
  void start(const program::Instruction &collective, int64_t id, const program::Instruction *next);
  void perform(const program::Instruction &instruction, std::vector<TimedInstruction> &times);
  void execute(const program::Launch &launch);
  void execute(const program::Copy &copy);
  void execute(const program::Matmul &matmul);
  void execute(const program::GroupedMatmul &matmul);
  void execute(const program::Convolution &convolution);
  void execute(const program::Attention &attention);
  void execute(const program::Collective &collective);
  void execute(const program::HostCopy &copy);
  void execute(const program::Await &await);
  void execute(const program::Repeat &repeat);
  void execute(const program::Computation &) { assert(false && "it is for PJRT"); }

  std::byte *arena;
  HostMemory host;
  const program::Function *selected = nullptr;
  /// Of the innermost repeat.
  int64_t turn = 0;
  /// Set during a timed call. Each thread writes to its own list.
  bool timed = false;
  std::vector<TimedInstruction> computed, communicated, transferred, copied;
  std::map<const program::Function *, KernelCode> code;
  const KernelCode *kernels = nullptr;
  std::vector<void *> arguments;
  Convolutions convolutions;
  Collectives collectives;
  bool isOneMachine;
  /// By the id of a collective or a host copy.
  std::map<int64_t, std::future<void>> underWay;
  Worker communicator, courier, copier;
};

} // namespace acc::runtime::cpu
