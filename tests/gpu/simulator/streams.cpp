// The CUDA runtime's streams, events and graphs.

#include <algorithm>

#include "simulator/machine.hpp"
#include "support/text.hpp"

using namespace qccl::simulator;
using qccl::detail::concat;

/// A graph is the script of its capture. Each stream that joined is a branch, with a timeline of
/// its own in a replay, so a replay keeps the captured dependencies and no others.
struct CUgraph_st {
  struct Replay {
    std::vector<Timeline*> branches;
    std::map<std::size_t, Point> marks;
  };

  Gpu* gpu;
  unsigned long long id;
  bool valid = true;
  std::vector<cudaStream_t> branches;
  /// For each branch, the steps of every branch that it follows.
  std::vector<VectorClock> follows;
  std::vector<std::function<void(Replay&)>> script;
  std::vector<std::shared_ptr<void>> held;

  void add(std::size_t branch, std::function<void(Replay&, Timeline&)> step) {
    script.emplace_back([=](Replay& replay) { step(replay, *replay.branches[branch]); });
  }
  void add_node(std::size_t branch, std::function<void(Replay&, Timeline&)> step) {
    follows[branch].raise(branch, follows[branch][branch] + 1);
    add(branch, std::move(step));
  }
};

struct CUgraphExec_st {
  CUgraph_st graph;
  Point last_launch;
};

struct CUstream_st {
  Timeline* line;
  CUgraph_st* capture = nullptr;
  std::size_t branch = 0;
};

struct CUevent_st {
  Gpu* gpu;
  std::shared_ptr<Point> point = std::make_shared<Point>();
  /// If it was last recorded in a capture: which, where, and after what.
  unsigned long long capture = 0;
  std::size_t mark = 0;
  VectorClock follows;
};

struct CUuserObject_st {
  std::shared_ptr<void> object;
};

namespace {

std::map<unsigned long long, CUgraph_st*>& captures() {
  static auto* const under_way = new std::map<unsigned long long, CUgraph_st*>;
  return *under_way;
}

CUstream_st& resolve(cudaStream_t stream) {
  if (stream != nullptr) return *stream;
  thread_local CUstream_st by_default;
  by_default.line = &machine().current_gpu().timelines.front();
  return by_default;
}

cudaError_t violate(CUgraph_st* capture, cudaError_t error, const std::string& what) {
  if (capture != nullptr) capture->valid = false;
  machine().fault(what);
  return error;
}

void observe(Gpu& gpu, const Point& point, bool in_background) {
  gpu.seen_in_background.join(point.clock);
  if (!in_background) gpu.seen.join(point.clock);
}

cudaError_t await(Gpu& gpu, const Point point, std::unique_lock<std::mutex>& lock) {
  machine().run_until([&] { return point.reached(); }, &lock);
  observe(gpu, point, false);
  return cudaSuccess;
}

cudaError_t check_uncaptured(cudaEvent_t event, const char* call) {
  if (event->capture == 0) return stall(call);
  return violate(nullptr, cudaErrorCapturedEvent, concat(call, " of a captured event"));
}

/// Whether the thread has only ever polled, as a watchdog does.
thread_local bool in_background = true;

}  // namespace

namespace qccl::simulator {

Gpu& gpu_of(cudaStream_t stream) { return resolve(stream).line->gpu; }

void enqueue(cudaStream_t stream, Operation operation) {
  const CUstream_st& on = resolve(stream);
  if (on.capture == nullptr) return machine().issue(*on.line, operation);
  on.capture->add_node(on.branch, [operation = std::move(operation)](auto&, Timeline& line) {
    machine().issue(line, operation);
  });
}

void tie_to_capture(cudaStream_t stream, std::shared_ptr<void> held) {
  if (CUgraph_st* capture = resolve(stream).capture) capture->held.push_back(std::move(held));
}

cudaError_t stall(const char* call) {
  ++Machine::stalls;
  const auto& strict = machine().current_gpu().strict_captures;
  if (strict.empty() || Machine::capture_mode == cudaStreamCaptureModeRelaxed) return cudaSuccess;
  return violate(strict[0], cudaErrorStreamCaptureUnsupported, concat(call, " during a capture"));
}

}  // namespace qccl::simulator

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, readability-identifier-naming)

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  const std::lock_guard lock(machine().mutex);
  ++Machine::stalls;
  if (flags != cudaStreamNonBlocking) machine().fault("a stream waits for the default stream");
  *stream = new CUstream_st{&machine().current_gpu().open_timeline()};
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return cudaStreamCreateWithPriority(stream, flags, 0);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const std::lock_guard lock(machine().mutex);
  stream->line->owned = false;
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  std::unique_lock lock(machine().mutex);
  const CUstream_st& on = resolve(stream);
  if (on.capture != nullptr) {
    return violate(on.capture, cudaErrorStreamCaptureUnsupported, "a captured stream is awaited");
  }
  if (const cudaError_t error = stall("cudaStreamSynchronize")) return error;
  return await(on.line->gpu, machine().mark(*on.line), lock);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  const std::lock_guard lock(machine().mutex);
  ++Machine::stalls;
  *event = new CUevent_st{&machine().current_gpu()};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  const std::lock_guard lock(machine().mutex);
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  const std::lock_guard lock(machine().mutex);
  in_background = false;
  const CUstream_st& on = resolve(stream);
  if (event->gpu != &on.line->gpu) {
    return violate(nullptr, cudaErrorInvalidResourceHandle, "an event is of another GPU");
  }
  if (on.capture == nullptr) {
    if (flags != 0) return violate(nullptr, cudaErrorIllegalState, "no capture to be external to");
    event->capture = 0;
    *event->point = machine().mark(*on.line);
  } else if (flags == cudaEventRecordExternal) {
    on.capture->add_node(on.branch, [point = event->point](auto&, Timeline& line) {
      *point = machine().mark(line);
    });
  } else {
    event->capture = on.capture->id;
    event->mark = on.capture->script.size();
    event->follows = on.capture->follows[on.branch];
    on.capture->add(on.branch, [mark = event->mark](auto& replay, Timeline& line) {
      replay.marks[mark] = machine().mark(line);
    });
  }
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return cudaEventRecordWithFlags(event, stream, 0);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  const std::lock_guard lock(machine().mutex);
  if (machine().dropped()) return cudaSuccess;
  CUstream_st& on = resolve(stream);
  if (flags == cudaEventWaitExternal) {
    if (on.capture == nullptr) {
      return violate(nullptr, cudaErrorIllegalState, "no capture to be external to");
    }
    on.capture->add_node(
        on.branch, [point = event->point](auto&, Timeline& line) { machine().hold(line, *point); });
    return cudaSuccess;
  }
  if (event->capture == 0) {
    if (on.capture != nullptr) {
      return violate(on.capture, cudaErrorStreamCaptureIsolation, "a capture waits for other work");
    }
    machine().hold(*on.line, *event->point);
    return cudaSuccess;
  }

  const auto found = captures().find(event->capture);
  if (found == captures().end() || stream == nullptr ||
      (on.capture != nullptr && on.capture != found->second)) {
    return violate(on.capture, cudaErrorCapturedEvent, "a wait for an event of another capture");
  }
  if (on.capture == nullptr) {
    on.capture = found->second;
    on.branch = on.capture->branches.size();
    on.capture->branches.push_back(stream);
    on.capture->follows.emplace_back();
  }
  on.capture->follows[on.branch].join(event->follows);
  on.capture->add(on.branch, [mark = event->mark](auto& replay, Timeline& line) {
    machine().hold(line, replay.marks.at(mark));
  });
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  std::unique_lock lock(machine().mutex);
  if (machine().dropped()) return cudaSuccess;
  if (const cudaError_t error = check_uncaptured(event, "cudaEventSynchronize")) return error;
  return await(*event->gpu, *event->point, lock);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  std::unique_lock lock(machine().mutex);
  if (const cudaError_t error = check_uncaptured(event, "cudaEventQuery")) return error;
  machine().changed.wait(lock, [&] { return event->gpu->freeing == 0; });
  const Point& point = *event->point;
  if (!in_background) machine().run_until([&] { return point.reached(); }, nullptr);
  if (!point.reached()) return cudaErrorNotReady;
  observe(*event->gpu, point, in_background);
  return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, Machine::capture_mode);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  const std::lock_guard lock(machine().mutex);
  static unsigned long long last_id = 0;
  if (stream == nullptr || stream->capture != nullptr) {
    return violate(nullptr, cudaErrorIllegalState, "this stream cannot begin a capture");
  }
  stream->capture = new CUgraph_st{
      .gpu = &stream->line->gpu, .id = ++last_id, .branches = {stream}, .follows = {{}}};
  stream->branch = 0;
  captures()[last_id] = stream->capture;
  if (mode == cudaStreamCaptureModeGlobal) {
    stream->line->gpu.strict_captures.push_back(stream->capture);
  }
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t** /*dependencies*/,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData** /*edges*/,
#endif
                                     size_t* /*count*/) {
  const std::lock_guard lock(machine().mutex);
  CUgraph_st* capture = resolve(stream).capture;
  *status = capture == nullptr ? cudaStreamCaptureStatusNone
            : capture->valid   ? cudaStreamCaptureStatusActive
                               : cudaStreamCaptureStatusInvalidated;
  if (capture == nullptr) return cudaSuccess;
  *id = capture->id;
  *graph = capture;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const std::lock_guard lock(machine().mutex);
  std::unique_ptr<CUgraph_st> capture(stream->capture);
  captures().erase(capture->id);
  std::erase(capture->gpu->strict_captures, capture.get());
  for (std::size_t branch = 0; branch < capture->branches.size(); ++branch) {
    capture->branches[branch]->capture = nullptr;
    if (capture->follows[0][branch] < capture->follows[branch][branch]) {
      violate(capture.get(), cudaErrorStreamCaptureUnjoined, "a capture ends with unjoined work");
    }
  }
  *graph = capture->valid ? capture.release() : nullptr;
  return *graph != nullptr ? cudaSuccess : cudaErrorStreamCaptureInvalidated;
}

cudaError_t cudaUserObjectCreate(cudaUserObject_t* object, void* data, cudaHostFn_t destroy,
                                 unsigned /*references*/, unsigned /*flags*/) {
  *object = new CUuserObject_st{{data, destroy}};
  return cudaSuccess;
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t object,
                                      unsigned /*count*/, unsigned /*flags*/) {
  const std::lock_guard lock(machine().mutex);
  graph->held.push_back(std::unique_ptr<CUuserObject_st>(object)->object);
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* exec, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  const std::lock_guard lock(machine().mutex);
  *exec = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t exec, cudaStream_t stream) {
  Machine& m = machine();
  const std::lock_guard lock(m.mutex);
  Timeline& origin = *resolve(stream).line;
  m.hold(origin, exec->last_launch);
  CUgraph_st::Replay replay;
  for (std::size_t i = 0; i < exec->graph.branches.size(); ++i) {
    m.hold(*replay.branches.emplace_back(&origin.gpu.open_timeline()), m.mark(origin));
  }
  for (const auto& step : exec->graph.script) step(replay);
  for (Timeline* branch : replay.branches) {
    m.hold(origin, m.mark(*branch));
    branch->owned = false;
  }
  // A graph that is destroyed keeps what it holds until its launches have run.
  m.issue(origin, kernel("the end of a graph", {}, [held = exec->graph.held] {}));
  exec->last_launch = m.mark(origin);
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  const std::lock_guard lock(machine().mutex);
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t exec) {
  const std::lock_guard lock(machine().mutex);
  delete exec;
  return cudaSuccess;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name, readability-identifier-naming)
