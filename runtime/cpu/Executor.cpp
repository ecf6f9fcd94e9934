#include "cpu/Executor.h"

#include "cpu/Attention.h"
#include "cpu/Matmul.h"
#include "cpu/Threads.h"

#include <algorithm>
#include <cstring>

namespace acc::runtime::cpu {

Executor::Executor(std::span<const program::MeshAxis> mesh, std::byte *arena,
                   const Placement &placement, Store *store)
    : arena(arena), collectives(mesh, placement, store) {}

void Executor::select(const program::Function &function, Profile *profile) {
  selected = &function;
  times = profile;
  kernels.emplace(function.kernels);
}

void Executor::call() {
  run(selected->instructions);
  if (times)
    times->endStep();
}

void Executor::run(std::span<const program::Instruction> instructions) {
  using Clock = std::chrono::steady_clock;
  for (const program::Instruction &instruction : instructions) {
    bool timed = times && !std::holds_alternative<program::Repeat>(instruction.action);
    Clock::time_point start = timed ? Clock::now() : Clock::time_point();
    std::visit([this](const auto &action) { this->execute(action); }, instruction.action);
    if (timed)
      times->add(instruction, Clock::now() - start);
  }
}

void Executor::execute(const program::Launch &launch) {
  arguments.clear();
  for (program::Offset offset : launch.arguments)
    arguments.push_back(arena + offset);
  int64_t tasks = std::min<int64_t>(selected->kernels[launch.kernel].blocks, threadCount());
  auto runTask = [&](int64_t task) { (*kernels)[launch.kernel](arguments.data(), task, tasks); };
  parallelFor(tasks, std::ref(runTask));
}

void Executor::execute(const program::Copy &copy) {
  std::memmove(arena + copy.to, arena + copy.from, copy.bytes);
}

void Executor::execute(const program::Matmul &matmul) { runMatmul(matmul, arena); }

void Executor::execute(const program::Convolution &convolution) {
  convolutions.run(convolution, arena);
}

void Executor::execute(const program::Attention &attention) { runAttention(attention, arena); }

void Executor::execute(const program::Collective &collective) {
  underWay[collective.id] =
      communicator.submit([this, &collective] { collectives.run(collective, arena); });
}

void Executor::execute(const program::Await &await) { underWay.at(await.id).get(); }

void Executor::execute(const program::Repeat &repeat) {
  for (int64_t round = 0; round < repeat.count; ++round)
    run(repeat.body);
}

} // namespace acc::runtime::cpu
