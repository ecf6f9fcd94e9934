#include "cpu/Executor.h"
#include "Fixtures.h"
#include "cpu/Threads.h"

namespace acc::test {
namespace {

using namespace program;
using namespace runtime;

void run(const Function &function, Arena &arena, int threads) {
  cpu::useThreads(threads);
  cpu::Executor executor({}, arena.data(), {}, nullptr);
  executor.select(function);
  executor.call([] {});
}

TEST(Executor, CallsAKernelOnceForEachTask) {
  // ((int64_t *)arguments[0])[task] += tasks, behind a trap that `entry` skips.
  std::vector<uint8_t> code{0x0f, 0x0b,             // ud2
                            0x48, 0x8b, 0x07,       // mov rax, [rdi]
                            0x48, 0x01, 0x14, 0xf0, // add [rax + 8 * rsi], rdx
                            0xc3};                  // ret
  Arena arena;
  Offset wide = arena.add(std::vector<int64_t>(4));
  Offset narrow = arena.add(std::vector<int64_t>(4));
  Function function{.kernels = {{"wide", code, 2, 100}, {"narrow", code, 2, 2}}};
  function.instructions = {{Repeat{10, {{Launch{0, {wide}}}}}}, {Launch{1, {narrow}}}};
  run(function, arena, 3);
  EXPECT_THAT(arena.read<int64_t>(wide, 4), ElementsAre(30, 30, 30, 0));
  EXPECT_THAT(arena.read<int64_t>(narrow, 4), ElementsAre(2, 2, 0, 0));
}

TEST(Threads, PassOnAFailure) {
  cpu::useThreads(3);
  auto task = [](int64_t index) {
    if (index == 1)
      throw RunError("task 1");
  };
  EXPECT_THROW(cpu::parallelFor(9, task), RunError);
}

TEST(Worker, RunsNothingAfterAFailure) {
  Worker worker;
  bool ran = false;
  worker.submit([] { throw RunError("first"); });
  EXPECT_THROW(worker.submit([&] { ran = true; }).get(), RunError);
  EXPECT_FALSE(ran);
}

TEST(Machine, RefusesAProgramThatItCannotRun) {
  EXPECT_THAT([] { checkMachine({.arch = "x86-64-v9"}, {}, {}); },
              refuses("compiled for x86-64-v9"));
  Function huge{.arenaBytes = 1L << 50};
  EXPECT_THAT([&] { checkMachine({.arch = "x86-64"}, {&huge}, {}); }, refuses("needs 1024.00 TiB"));
}

} // namespace
} // namespace acc::test
