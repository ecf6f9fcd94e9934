#include "cpu/Executor.h"

#include "cpu/Attention.h"
#include "cpu/Matmul.h"
#include "cpu/Threads.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace acc::runtime::cpu {

static std::shared_ptr<std::byte> allocatePages(int64_t bytes) {
  auto pages = std::make_shared<Pages>(bytes);
  return {pages, pages->data()};
}

static bool isSmall(const program::Collective &collective) {
  constexpr int64_t mostBytes = 128 << 10;
  return !collective.isTransfer() &&
         collective.count * program::byteSize(collective.type) <= mostBytes;
}

Executor::Executor(std::span<const program::MeshAxis> mesh, std::byte *arena,
                   const Placement &placement, Store *store, const std::string &offloadFolder)
    : arena(arena), host(arena, allocatePages, offloadFolder), collectives(mesh, placement, store),
      isOneMachine(placement.localRanks == placement.ranks) {}

void Executor::select(const program::Function &function) {
  selected = &function;
  kernels = &code.try_emplace(&function, function.kernels).first->second;
}

void Executor::call(const std::function<void()> &onEarly) {
  std::span rest(selected->instructions);
  if (selected->early) {
    run(rest.first(selected->early->instructions));
    onEarly();
    rest = rest.subspan(selected->early->instructions);
  }
  run(rest);
}

TimedCall Executor::callTimed(const std::function<void()> &onEarly) {
  Moment start = Moment::clock::now();
  timed = true;
  call(onEarly);
  timed = false;
  for (std::vector<TimedInstruction> *lane : {&communicated, &transferred, &copied})
    std::ranges::move(std::exchange(*lane, {}), std::back_inserter(computed));
  return {selected, start, Moment::clock::now(), std::exchange(computed, {})};
}

void Executor::run(std::span<const program::Instruction> instructions) {
  for (const program::Instruction &instruction : instructions) {
    if (const auto *repeat = std::get_if<program::Repeat>(&instruction.action))
      execute(*repeat);
    else if (const auto *collective = std::get_if<program::Collective>(&instruction.action))
      start(instruction, collective->id,
            &instruction == &instructions.back() ? nullptr : &instruction + 1);
    else if (const auto *copy = std::get_if<program::HostCopy>(&instruction.action))
      underWay[copy->id] = copier.submit([this, &instruction] { perform(instruction, copied); });
    else
      perform(instruction, computed);
  }
}

/// Handing a collective to another thread takes longer than a small one does on one machine.
void Executor::start(const program::Instruction &collective, int64_t id,
                     const program::Instruction *next) {
  const auto *await = next ? std::get_if<program::Await>(&next->action) : nullptr;
  auto isDone = [](const auto &entry) {
    return entry.second.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  };
  bool gainsNothing = (await && await->id == id) ||
                      (isOneMachine && isSmall(std::get<program::Collective>(collective.action)));
  if (gainsNothing && std::ranges::all_of(underWay, isDone))
    perform(collective, communicated);
  else if (std::get<program::Collective>(collective.action).isTransfer())
    underWay[id] = courier.submit([this, &collective] { perform(collective, transferred); });
  else
    underWay[id] = communicator.submit([this, &collective] { perform(collective, communicated); });
}

void Executor::perform(const program::Instruction &instruction,
                       std::vector<TimedInstruction> &times) {
  Moment start = timed ? Moment::clock::now() : Moment();
  std::visit([this](const auto &action) { this->execute(action); }, instruction.action);
  if (timed)
    times.push_back({&instruction, start, Moment::clock::now()});
}

void Executor::execute(const program::Launch &launch) {
  arguments.clear();
  for (program::Address address : launch.arguments)
    arguments.push_back(arena + address);
  int64_t tasks = std::min<int64_t>(selected->kernels[launch.kernel].blocks, threadCount());
  auto runTask = [&](int64_t task) { (*kernels)[launch.kernel](arguments.data(), task, tasks); };
  parallelFor(tasks, std::ref(runTask));
}

void Executor::execute(const program::Copy &copy) {
  std::memmove(arena + copy.to + turn * copy.toStride, arena + copy.from + turn * copy.fromStride,
               copy.bytes);
}

void Executor::execute(const program::Matmul &matmul) { runMatmul(matmul, arena); }

void Executor::execute(const program::GroupedMatmul &matmul) { runGroupedMatmul(matmul, arena); }

void Executor::execute(const program::Convolution &convolution) {
  convolutions.run(convolution, arena);
}

void Executor::execute(const program::Attention &attention) { runAttention(attention, arena); }

void Executor::execute(const program::Collective &collective) {
  collectives.run(collective, arena);
}

void Executor::execute(const program::HostCopy &copy) {
  std::span onDevice(arena + copy.device, copy.bytes);
  if (copy.toHost)
    host.write(copy.host, onDevice);
  else
    host.read(copy.host, onDevice);
}

void Executor::execute(const program::Await &await) {
  if (auto entry = underWay.extract(await.id))
    entry.mapped().get();
}

void Executor::execute(const program::Repeat &repeat) {
  int64_t outerTurn = turn;
  for (turn = 0; turn < repeat.count; ++turn)
    run(repeat.body);
  turn = outerTurn;
}

} // namespace acc::runtime::cpu
