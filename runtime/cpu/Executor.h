// Running instructions. The calling thread and its team compute, and one more thread communicates.
#pragma once

#include "Worker.h"
#include "cpu/Collectives.h"
#include "cpu/Convolutions.h"
#include "cpu/Pages.h"
#include "cpu/Profile.h"

namespace acc::runtime::cpu {

class Executor {
public:
  Executor(std::span<const program::MeshAxis> mesh, std::byte *arena, const Placement &placement,
           Store *store);

  /// Chooses what `call` runs, and where its times go unless `profile` is null.
  void select(const program::Function &function, Profile *profile);
  void call();

private:
  void run(std::span<const program::Instruction> instructions);
  void execute(const program::Launch &launch);
  void execute(const program::Copy &copy);
  void execute(const program::Matmul &matmul);
  void execute(const program::Convolution &convolution);
  void execute(const program::Attention &attention);
  void execute(const program::Collective &collective);
  void execute(const program::Await &await);
  void execute(const program::Repeat &repeat);

  std::byte *arena;
  const program::Function *selected = nullptr;
  Profile *times = nullptr;
  std::optional<KernelCode> kernels;
  std::vector<void *> arguments;
  Convolutions convolutions;
  Collectives collectives;
  /// By the collective's id.
  std::map<int64_t, std::future<void>> underWay;
  Worker communicator;
};

} // namespace acc::runtime::cpu
