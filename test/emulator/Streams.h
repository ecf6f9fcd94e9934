// Streams, events, and their capture as graphs.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <string_view>

namespace acc::emulator {

/// Runs the work after the stream's earlier work, or at each launch if the stream is captured.
void enqueue(cudaStream_t stream, std::function<void()> work);

/// A fault if this thread is capturing.
void forbidInCapture(std::string_view action);

/// The number of the capture that this thread is in, or 0.
int64_t currentCapture();

} // namespace acc::emulator
