// The emulator is only worth its passing runs if it notices what would go wrong on a GPU.

#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <array>
#include <functional>

namespace {

/// Each thread adds 1 to its own 32-bit word.
constexpr const char *increment = R"(
.visible .entry increment(.param .u64 words) {
  ld.param.u64 %first, [words];
  mul.wide.u32 %offset, %tid.x, 4;
  add.s64 %mine, %first, %offset;
  ld.global.b32 %word, [%mine];
  add.s32 %word, %word, 1;
  st.global.b32 [%mine], %word;
  ret;
})";

class Emulator : public testing::Test {
protected:
  using Words = std::array<int32_t, 4>;

  Emulator() {
    // The GPU is a thread, which a plain fork would leave behind.
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    cudaLibrary_t library = nullptr;
    cudaLibraryLoadData(&library, increment, nullptr, nullptr, 0, nullptr, nullptr, 0);
    cudaLibraryGetKernel(&kernel, library, "increment");
    cudaMalloc(&words, sizeof(Words));
    cudaStreamCreateWithPriority(&origin, cudaStreamNonBlocking, 0);
    cudaStreamCreateWithPriority(&aside, cudaStreamNonBlocking, 0);
  }

  void launch(void *address, unsigned threads) const {
    void *argument = static_cast<void *>(&address);
    cudaLaunchKernel(kernel, {1}, {threads}, &argument, 0, origin);
  }

  Words read() const {
    Words result{};
    cudaMemcpyAsync(result.data(), words, sizeof result, cudaMemcpyDeviceToHost, origin);
    return result;
  }

  static void order(cudaStream_t earlier, cudaStream_t later) {
    cudaEvent_t event = nullptr;
    cudaEventCreate(&event);
    cudaEventRecord(event, earlier);
    cudaStreamWaitEvent(later, event, 0);
  }

  /// The first word after each of two launches of a graph that clears it aside, then adds 1.
  std::array<int32_t, 2> clearThenAdd(bool waits) const {
    cudaStreamBeginCapture(origin, cudaStreamCaptureModeThreadLocal);
    order(origin, aside);
    cudaMemsetAsync(words, 0, sizeof(Words), aside);
    if (waits)
      order(aside, origin);
    launch(words, 1);
    order(aside, origin);
    cudaGraph_t graph = nullptr;
    cudaStreamEndCapture(origin, &graph);
    cudaGraphExec_t executable = nullptr;
    cudaGraphInstantiate(&executable, graph, 0);
    std::array<int32_t, 2> results{};
    for (int32_t &result : results) {
      cudaGraphLaunch(executable, origin);
      result = read()[0];
    }
    return results;
  }

  void expectFault(const std::function<void()> &action, const char *message) const {
    EXPECT_EXIT((action(), read()), testing::ExitedWithCode(99), message);
  }

  cudaKernel_t kernel = nullptr;
  void *words = nullptr;
  cudaStream_t origin = nullptr, aside = nullptr;
};

TEST_F(Emulator, RunsAKernel) {
  launch(words, 3);
  launch(words, 1);
  EXPECT_EQ(read(), (Words{2, 1, 1, 0}));
}

TEST_F(Emulator, StopsAKernelThatLeavesItsMemory) {
  expectFault([&] { launch(words, 5); }, "out of bounds");
  expectFault([&] { launch(static_cast<char *>(words) + 2, 1); }, "misaligned");
  Words onHost{};
  expectFault([&] { launch(onHost.data(), 1); }, "out of bounds");
}

TEST_F(Emulator, StopsWhatACaptureForbids) {
  auto inCapture = [&](const std::function<void()> &action) {
    return [=, this] {
      cudaStreamBeginCapture(origin, cudaStreamCaptureModeThreadLocal);
      action();
    };
  };
  expectFault(inCapture([&] { cudaMalloc(&words, 1); }), "an allocation during a capture");
  expectFault(inCapture([&] { cudaStreamSynchronize(origin); }), "waiting for a stream during");
  expectFault(inCapture([&] { read(); }), "not pinned during a capture");
}

TEST_F(Emulator, AGraphReadsTheHostAtEachLaunch) {
  Words onHost{1, 2, 3, 4};
  cudaStreamBeginCapture(origin, cudaStreamCaptureModeThreadLocal);
  cudaMemcpyAsync(words, onHost.data(), sizeof onHost, cudaMemcpyHostToDevice, origin);
  cudaGraph_t graph = nullptr;
  cudaStreamEndCapture(origin, &graph);
  cudaGraphExec_t executable = nullptr;
  cudaGraphInstantiate(&executable, graph, 0);
  cudaGraphLaunch(executable, origin);
  EXPECT_EQ(read(), onHost);
  onHost = {};
  expectFault([&] { cudaGraphLaunch(executable, origin); }, "freed or changed");
}

TEST_F(Emulator, RefusesACaptureThatLeavesAStreamBehind) {
  cudaStreamBeginCapture(origin, cudaStreamCaptureModeThreadLocal);
  order(origin, aside);
  cudaMemsetAsync(words, 0, sizeof(Words), aside);
  cudaGraph_t graph = nullptr;
  EXPECT_EQ(cudaStreamEndCapture(origin, &graph), cudaErrorStreamCaptureUnjoined);
}

TEST_F(Emulator, AMissingDependencyChangesTheResult) {
  EXPECT_EQ(clearThenAdd(true), (std::array{1, 1}));
  EXPECT_EQ(clearThenAdd(false), (std::array{0, 1}));
}

} // namespace
