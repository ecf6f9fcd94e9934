// Running instructions. The calling thread and its team compute, and one more thread communicates.
#pragma once

#include "Worker.h"
#include "cpu/Collectives.h"
#include "cpu/Pages.h"
#include "cpu/Profile.h"

namespace acc::runtime::cpu {

class Executor {
public:
  /// `profile` may be null.
  Executor(const program::Program &program, std::byte *arena, const Placement &placement,
           Store *store, Profile *profile);

  void run(std::span<const program::Instruction> instructions);

private:
  void execute(const program::Launch &launch);
  void execute(const program::Copy &copy);
  void execute(const program::Matmul &matmul);
  void execute(const program::Attention &attention);
  void execute(const program::Collective &collective);
  void execute(const program::Await &await);
  void execute(const program::Repeat &repeat);

  const program::Program &program;
  std::byte *arena;
  Profile *profile;
  KernelCode kernels;
  std::vector<void *> arguments;
  Collectives collectives;
  /// By the collective's id.
  std::map<int64_t, std::future<void>> underWay;
  Worker communicator;
};

} // namespace acc::runtime::cpu
