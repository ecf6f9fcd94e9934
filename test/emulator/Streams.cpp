#include "Streams.h"

#include "Fault.h"
#include "Gpu.h"
#include "Schedule.h"

#include <map>
#include <optional>
#include <set>
#include <thread>
#include <utility>

using namespace acc::emulator;

// CUDA's handles point to these.

struct CUgraph_st {
  struct Node {
    std::function<void()> work;
    std::set<size_t> after;
    bool isOnOrigin;
    /// Each launch records it here, for the world outside the graph.
    cudaEvent_t external = nullptr;
  };
  std::vector<Node> nodes;
};

struct CUgraphExec_st {
  CUgraph_st graph;
  int64_t launches = 0;
};

struct CUstream_st {
  /// What its next work follows.
  Tasks last;
};

struct CUevent_st {
  bool isTimed = false;
  std::shared_ptr<Task> recorded;
  /// If it was last recorded in a capture, that capture's number and the nodes it stands for.
  int64_t capture = 0;
  std::set<size_t> nodes;
};

namespace acc::emulator {
namespace {

struct Capture {
  int64_t number;
  cudaStream_t origin;
  CUgraph_st graph;
  /// For each stream that has joined, the nodes that its next work follows.
  std::map<cudaStream_t, std::set<size_t>> last;
};

thread_local std::optional<Capture> capture;

/// Null unless the stream is being captured.
std::set<size_t> *capturedEnd(cudaStream_t stream) {
  return capture && capture->last.contains(stream) ? &capture->last[stream] : nullptr;
}

Tasks &lastOf(cudaStream_t stream) {
  static auto *defaultStream = new CUstream_st;
  return (stream ? stream : defaultStream)->last;
}

/// Spreads the nodes of one launch evenly over the time that a graph is to take.
class Pace {
public:
  explicit Pace(int64_t nodes) : nodes(nodes) {}

  void awaitTurn() {
    if (done++ == 0)
      start = std::chrono::steady_clock::now();
    std::this_thread::sleep_until(start + total * done / nodes);
  }

private:
  std::chrono::nanoseconds total = std::chrono::milliseconds(setting("ACC_EMULATED_GRAPH_MS", 0));
  std::chrono::steady_clock::time_point start;
  int64_t nodes, done = 0;
};

/// Whether the origin's end follows every node.
bool isJoined(const Capture &ended) {
  std::set<size_t> reached = ended.last.at(ended.origin);
  for (size_t index = ended.graph.nodes.size(); index-- > 0;) {
    if (!reached.contains(index))
      return false;
    reached.insert(ended.graph.nodes[index].after.begin(), ended.graph.nodes[index].after.end());
  }
  return true;
}

} // namespace

void enqueue(cudaStream_t stream, std::function<void()> work) {
  if (std::set<size_t> *end = capturedEnd(stream)) {
    std::vector<CUgraph_st::Node> &nodes = capture->graph.nodes;
    nodes.push_back({std::move(work), *end, stream == capture->origin});
    *end = {nodes.size() - 1};
    return;
  }
  forbidInCapture("work on a stream that has not joined");
  lastOf(stream) = {schedule(std::move(work), lastOf(stream), Urgency::Early)};
}

void forbidInCapture(std::string_view action) { require(!capture, action, " during a capture"); }

int64_t currentCapture() { return capture ? capture->number : 0; }

} // namespace acc::emulator

cudaError_t cudaDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority) {
  *leastPriority = 0;
  *greatestPriority = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned flags, int priority) {
  require(flags == cudaStreamNonBlocking, "streams that wait for the default one are not emulated");
  *pStream = new CUstream_st;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  forbidInCapture("waiting for a stream");
  waitFor(lastOf(stream));
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  forbidInCapture("waiting for the device");
  waitForAll();
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
  *event = new CUevent_st{.isTimed = (flags & cudaEventDisableTiming) == 0};
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t *event) { return cudaEventCreateWithFlags(event, 0); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (std::set<size_t> *end = capturedEnd(stream)) {
    *event = {event->isTimed, nullptr, capture->number, *end};
  } else {
    enqueue(stream, [] {});
    *event = {event->isTimed, lastOf(stream).front()};
  }
  return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  if (flags != cudaEventRecordExternal)
    return cudaEventRecord(event, stream);
  require(capturedEnd(stream), "an external event is recorded outside a capture");
  enqueue(stream, [] {});
  capture->graph.nodes.back().external = event;
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  if (event->capture) {
    require(capture && capture->number == event->capture,
            "waiting for an event of a capture that has ended");
    capture->last[stream].insert(event->nodes.begin(), event->nodes.end());
  } else if (event->recorded) {
    require(!capturedEnd(stream), "a capture waits for an event from outside it");
    lastOf(stream).push_back(event->recorded);
  }
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  forbidInCapture("waiting for an event");
  require(!event->capture, "the host waits for a captured event");
  if (event->recorded)
    waitFor({event->recorded});
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
  for (cudaEvent_t event : {start, end})
    require(event->isTimed && event->recorded && hasEnded(*event->recorded),
            "asking for the time of an event that has none yet");
  *ms = std::chrono::duration<float, std::milli>(endOf(*end->recorded) - endOf(*start->recorded))
            .count();
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  static int64_t captures = 0;
  forbidInCapture("another capture");
  capture = Capture{++captures, stream, {}, {{stream, {}}}};
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph) {
  require(capture && capture->origin == stream, "ending a capture that this stream did not begin");
  Capture ended = *std::exchange(capture, std::nullopt);
  if (!isJoined(ended))
    return cudaErrorStreamCaptureUnjoined;
  *pGraph = new CUgraph_st(std::move(ended.graph));
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus *pCaptureStatus) {
  *pCaptureStatus =
      capturedEnd(stream) ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

// It gives no graph, so cuDNN's front end ties no lifetime to one: what a graph reads must outlive
// it by the program's own care.
// NOLINTBEGIN(readability-identifier-naming): as CUDA declares them.
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream,
                                     cudaStreamCaptureStatus *captureStatus_out,
                                     unsigned long long *, cudaGraph_t *graph_out,
                                     const cudaGraphNode_t **, const cudaGraphEdgeData **,
                                     size_t *) {
  if (graph_out)
    *graph_out = nullptr;
  return cudaStreamIsCapturing(stream, captureStatus_out);
}
// NOLINTEND(readability-identifier-naming)

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *pGraphExec, cudaGraph_t graph,
                                 unsigned long long flags) {
  *pGraphExec = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
  delete graphExec;
  return cudaSuccess;
}

// The other streams run as late as they may, and at the next launch as early. A missing dependency
// in either direction then changes the result.
cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  forbidInCapture("launching a graph");
  Urgency aside = graphExec->launches++ % 2 == 0 ? Urgency::Late : Urgency::Early;
  auto pace = std::make_shared<Pace>(std::ssize(graphExec->graph.nodes));
  Pause pause;
  Tasks tasks;
  for (const CUgraph_st::Node &node : graphExec->graph.nodes) {
    Tasks after = lastOf(stream);
    for (size_t earlier : node.after)
      after.push_back(tasks[earlier]);
    auto work = [work = node.work, pace] {
      pace->awaitTurn();
      work();
    };
    tasks.push_back(schedule(work, after, node.isOnOrigin ? Urgency::Normal : aside));
    if (node.external)
      *node.external = {node.external->isTimed, tasks.back()};
  }
  tasks.insert(tasks.end(), lastOf(stream).begin(), lastOf(stream).end());
  lastOf(stream) = {schedule([] {}, tasks, Urgency::Normal)};
  return cudaSuccess;
}
